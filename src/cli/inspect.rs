//! `imglint inspect IMAGE`

use anyhow::Result;
use clap::Args;

use super::{Common, Exit, Format, for_each_place, print_entries};
use crate::lint::Linter;
use crate::report::Inspection;

#[derive(Args)]
pub struct Inspect {
    /// The image to look into
    image: String,
    /// The listing's form
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    common: Common,
}

impl Inspect {
    pub fn run(self) -> Result<Exit> {
        print_entries(self.format, "images", &inspect(&self.common.linter()?, &self.image)?, Inspection::text)
            .map(|()| Exit::Clean)
    }
}

pub fn inspect(linter: &Linter, image: &str) -> Result<Vec<Inspection>> {
    for_each_place(linter, image, |subject, assessment| Inspection::new(linter, image, subject, assessment))
}
