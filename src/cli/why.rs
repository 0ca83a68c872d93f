//! `imglint why IMAGE LIBRARY`

use anyhow::Result;
use clap::Args;

use super::{Common, Exit, Format, print_entries};
use crate::assess::Assessment;
use crate::inventory::Component;
use crate::report;

#[derive(Args)]
pub struct Why {
    /// The image to look into
    image: String,
    /// A name such as libnccl-net.so, a path, a program, a Python package, or a component such as nccl
    pub library: String,
    /// The answer's form
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    common: Common,
}

impl Why {
    pub fn run(self) -> Result<Exit> {
        let library = Component::named(&self.library)
            .ok()
            .and_then(|component| component.library.as_ref())
            .unwrap_or(&self.library);
        let why = |assessment: &Assessment| report::Why::new(&self.image, assessment, library);
        let answers = self.common.linter()?.for_each_place(&self.image, why)?;
        print_entries(self.format, "images", &answers, report::Why::text).map(|()| Exit::Clean)
    }
}
