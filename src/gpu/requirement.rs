//! The conditions that an image sets on the driver, in `NVIDIA_REQUIRE_*` (libnvidia-container's `src/cli/dsl.c`).

use std::cmp::Ordering;

use crate::base::version::Version;
use crate::target::PLATFORMS;

pub const REQUIRE_PREFIX: &str = "NVIDIA_REQUIRE_";
pub const DISABLE_REQUIRE: &str = "NVIDIA_DISABLE_REQUIRE";

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Met {
    /// The tool refuses the text itself.
    Invalid,
    No,
    /// It depends on the GPU, or on a driver that is newer than the data.
    Unknown,
    Yes,
}

/// The newest CUDA release that a driver is known to run, and whether its branch is listed.
pub fn cuda_of(driver: &Version) -> Option<(&'static Version, bool)> {
    let branches = PLATFORMS.driver.cuda_of_branch.iter().filter(|(branch, _)| *branch <= driver.major());
    branches.max_by_key(|(branch, _)| *branch).map(|(branch, cuda)| (cuda, *branch == driver.major()))
}

/// Blanks part the alternatives, and commas the conditions of one.
pub fn is_met(text: &str, driver: &Version) -> Met {
    let for_brand = |brand: &String| {
        let mut best = None;
        for alternative in text.split(' ').filter(|it| !it.is_empty()) {
            let mut met = Met::Yes;
            for condition in alternative.split(',').filter(|it| !it.is_empty()) {
                met = met.min(holds(condition, driver, brand).unwrap_or(Met::Invalid));
                if met <= Met::No {
                    break;
                }
            }
            match met {
                Met::Invalid if best == Some(Met::Unknown) => return Met::Unknown,
                Met::Invalid | Met::Yes => return met,
                _ => best = best.max(Some(met)),
            }
        }
        best.unwrap_or(Met::Yes)
    };
    let answers: Vec<Met> = PLATFORMS.driver.brands.iter().map(for_brand).collect();
    answers.first().copied().filter(|first| answers.iter().all(|other| other == first)).unwrap_or(Met::Unknown)
}

fn holds(condition: &str, driver: &Version, brand: &str) -> Option<Met> {
    let is_sign = |c: char| "<>=!".contains(c);
    let (name, rest) = condition.split_at(condition.find(is_sign)?);
    let (sign, wanted) = rest.split_at(rest.find(|c| !is_sign(c))?);
    let test = match sign {
        "=" => Ordering::is_eq,
        "!" | "!=" => Ordering::is_ne,
        "<" => Ordering::is_lt,
        "<=" => Ordering::is_le,
        ">" => Ordering::is_gt,
        ">=" => Ordering::is_ge,
        _ => return None,
    };
    let version = || Version::parse(wanted).filter(|_| wanted.chars().all(|c| c.is_ascii_digit() || c == '.'));
    let met = |holds: bool| if holds { Met::Yes } else { Met::No };
    Some(match name.to_lowercase().as_str() {
        "driver" => met(test(driver.cmp(&version()?))),
        "cuda" => match (cuda_of(driver), version()?) {
            (Some((cuda, is_listed)), wanted) if is_listed || *cuda > wanted || *cuda == wanted && sign == ">=" => {
                met(test(cuda.cmp(&wanted)))
            }
            _ => Met::Unknown,
        },
        "brand" if !sign.contains(['<', '>']) => met(test(brand.cmp(&wanted.to_lowercase()))),
        "arch" => version().map(|_| Met::Unknown)?,
        _ => return None,
    })
}
