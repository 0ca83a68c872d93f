//! `imglint inspect IMAGE`

use std::collections::BTreeSet;

use anyhow::Result;
use clap::Args;

use super::{Common, Exit, Format, print_entries};
use crate::lint::{Linter, image_report};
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
    linter.for_each_place(image, |assessment| {
        Ok(Inspection::new(image_report(&linter.rules, image, assessment, &mut BTreeSet::new()), assessment))
    })
}
