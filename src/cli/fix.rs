//! `imglint fix IMAGE`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};

use super::{Common, Exit, print, print_exactly, print_json};
use crate::base::explained::helped;
use crate::base::text::printable;
use crate::image::Digest;
use crate::input::Input;
use crate::lint::Linter;
use crate::patch::{Destination, Launcher, Plan, Planner, Supplied, definition, dockerfile, launcher_settings};
use crate::render::{plan_summary, plans_as_json};
use crate::source::Source;

#[derive(Args)]
#[command(after_help = "Exit codes: 0, no error is left; 1, some are; 2, the job could not be done.")]
pub struct Fix {
    /// The image to mend
    image: String,
    /// Write the patched image to a registry, oci:DIR[:TAG], oci-archive:FILE, docker-archive:FILE[:REF] or
    /// docker-daemon:REF
    #[arg(long, short, value_name = "DESTINATION")]
    output: Option<String>,
    /// The patch's form. Those from kubernetes to shell need no rebuild, and can only change variables [default:
    /// dockerfile; enroot for a .sqsh; apptainer for a .sif; shell for a folder]
    #[arg(long, value_enum)]
    format: Option<PatchFormat>,
    /// Also change which NCCL runs, and undo settings that may be deliberate
    #[arg(long = "unsafe")]
    allow_unsafe: bool,
    /// An NCCL or a net plugin that the image lacks: a wheel, a .deb or a bare library
    #[arg(long, value_name = "FILE")]
    with: Vec<PathBuf>,
    /// Show the plan, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Allow --output to replace the image that it reads, or another that has its name
    #[arg(long, requires = "output")]
    overwrite: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum PatchFormat {
    #[value(alias = "text")]
    Dockerfile,
    /// An Apptainer definition file
    #[value(alias = "singularity")]
    Apptainer,
    /// A container's env block
    #[value(alias = "k8s")]
    Kubernetes,
    /// Flags for docker run
    #[value(alias = "docker")]
    DockerRun,
    /// Settings for srun with pyxis
    Srun,
    /// A file for enroot's environ.d
    #[value(alias = "environ")]
    Enroot,
    /// export lines for a job script
    Shell,
    /// The plan, for tools. It can go with --output
    Json,
}

impl PatchFormat {
    fn usual_for(input: &Input) -> Self {
        let Input::Root(root) = input else { return Self::Dockerfile };
        match root.runtime {
            Some("apptainer") => Self::Apptainer,
            Some(_) => Self::Enroot,
            None => Self::Shell,
        }
    }

    fn launcher(self) -> Option<Launcher> {
        match self {
            Self::Kubernetes => Some(Launcher::Kubernetes),
            Self::DockerRun => Some(Launcher::Docker),
            Self::Srun => Some(Launcher::Srun),
            Self::Enroot => Some(Launcher::Enroot),
            Self::Shell => Some(Launcher::Shell),
            Self::Dockerfile | Self::Apptainer | Self::Json => None,
        }
    }
}

impl Fix {
    pub fn run(self) -> Result<Exit> {
        let mut linter = self.common.linter()?;
        linter.reader.in_place = self.output.is_none();
        linter.reader.partial &= self.output.is_none();
        let destination = self.output.as_deref().map(Destination::parse).transpose()?;
        let supplied: Vec<Supplied> = self.with.iter().map(|file| Supplied::read(file)).collect::<Result<_>>()?;
        let input = linter.open(&self.image).with_context(|| self.image.clone())?;
        let format = self.format.unwrap_or_else(|| PatchFormat::usual_for(&input));
        let launcher = format.launcher();
        ensure!(
            input.source().is_some() || self.output.is_none(),
            helped(
                format!("--output adds a layer, and {} has no layers", self.image),
                "apply what `imglint fix` prints, or mend the image that it was made from"
            )
        );
        ensure!(
            [PatchFormat::Dockerfile, PatchFormat::Json].contains(&format) || self.output.is_none(),
            "--output writes an image, and this --format gives settings in place of one"
        );
        ensure!(
            launcher.is_none() || self.with.is_empty(),
            helped(
                "--with adds files, which variables alone cannot do",
                "use --output, or a Dockerfile or Apptainer patch"
            )
        );
        let destination = destination.as_ref().zip(input.source());
        let check = |(destination, source): (&Destination, &Source)| {
            destination.check(source, self.overwrite, &linter.reader.settings)
        };
        destination.into_iter().try_for_each(check)?;
        let planner = Planner {
            rules: &linter.rules,
            image_name: &self.image,
            supplied: &supplied,
            allow_unsafe: self.allow_unsafe,
            variables_only: launcher.is_some(),
            for_dockerfile: [PatchFormat::Dockerfile, PatchFormat::Apptainer].contains(&format)
                && destination.is_none()
                || input.source().is_none(),
        };
        let plans = linter.plans(&planner, &input).with_context(|| self.image.clone())?;
        let patched: Vec<_> = input.images().into_iter().zip(&plans).collect();
        let summaries: Vec<String> = patched
            .iter()
            .map(|(image, plan)| plan_summary(&format!("{}  {}", self.image, image.config().platform), plan))
            .collect();
        let exit = Exit::findings_if(plans.iter().any(Plan::leaves_errors));
        let as_json = format == PatchFormat::Json;
        if self.dry_run && !as_json {
            return print(&summaries.join("\n")).map(|()| exit);
        }
        say(&summaries.join("\n"));
        let mut written = None;
        match (destination, launcher) {
            _ if self.dry_run => {}
            // A copy of a broken image under the name of a mended one would mislead.
            _ if exit != Exit::Clean && plans.iter().all(Plan::is_empty) => say("nothing was written\n"),
            (Some((destination, source)), _) => {
                // Reading the layers may have taken an hour.
                check((destination, source))?;
                written = Some(write(&linter, source, &plans, destination)?);
            }
            (None, None) if as_json => {}
            (None, None) if format == PatchFormat::Apptainer => {
                ensure!(
                    plans.len() == 1,
                    helped("a definition file is for one platform", "choose one with --platform")
                );
                print_exactly(&definition(&input, &plans[0])?)?;
            }
            (None, None) => print_exactly(&dockerfile(&input, &plans)?)?,
            (None, Some(launcher)) => {
                let is_one = plans.iter().all(|plan| plan.variables == plans[0].variables);
                ensure!(is_one, helped("the platforms need different settings", "choose one with --platform"));
                print_exactly(&launcher_settings(&plans[0], launcher)?)?;
            }
        }
        if as_json {
            print_json(&plans_as_json(&self.image, &patched, written.as_ref()))?;
        }
        Ok(exit)
    }
}

fn say(text: &str) {
    let _ = anstream::stderr().write_all(text.as_bytes());
}

fn write(linter: &Linter, source: &Source, plans: &[Plan], destination: &Destination) -> Result<Digest> {
    let patched: Vec<_> = source.images.iter().zip(plans).collect();
    let digest = destination.write(source, &patched, &linter.reader.settings)?;
    say(&format!("wrote {}  {digest}\n", printable(&destination.text)));
    if patched.iter().any(|(_, plan)| !plan.is_empty()) {
        say("The digest is new, so signatures and attestations of the base no longer apply.\n");
    }
    if source.raw_index.is_some() && patched.len() == 1 {
        say("Only this platform was judged. --platform all mends the others too.\n");
    }
    Ok(digest)
}
