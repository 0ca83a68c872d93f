//! Whether one file has code for a GPU, by the rules of NVIDIA's CUDA Programming Guide.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::data::DATA;
use crate::elf::{Code, GpuCode, Isa, Sm, Suffix};
use crate::target::Capability;

type List = BTreeSet<Code>;

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    OtherVendor,
    Nothing,
    /// The driver must compile it.
    Ptx(Reverse<Isa>),
    Native,
}

impl Fit {
    /// Each container is chosen from alone. Those for a few GPUs are taken to be used only there, so the general ones
    /// decide, unless they are the exception. `takes_sass` is false when a setting forces PTX.
    pub fn of(code: &GpuCode, gpu: &Capability, takes_sass: bool) -> Self {
        let relinked = code.relocatable.iter().map(|(list, _)| of_list(list, gpu, false)).min();
        let fit = |list: &List| of_list(list, gpu, takes_sass).max(relinked.unwrap_or(Self::OtherVendor));
        let general = general(&code.containers);
        let general_count: u64 = general.iter().map(|(_, count)| u64::from(*count)).sum();
        let is_common = |wanted: &Self| {
            let fitting = code.containers.iter().filter(|(list, _)| fit(list) >= *wanted);
            fitting.map(|(_, count)| u64::from(*count)).sum::<u64>() > general_count
        };
        let of_others: BTreeSet<Self> = code.containers.iter().map(|(list, _)| fit(list)).collect();
        let of_general = general.iter().map(|(list, _)| fit(list)).max();
        of_general.max(of_others.into_iter().rfind(is_common)).unwrap_or(Self::Nothing)
    }
}

/// Those for the most GPUs. A few that add code for one GPU to the usual list do not make that GPU supported.
pub fn general(containers: &[(List, u32)]) -> Vec<&(List, u32)> {
    let generations = |list: &List, takes: fn(&Sm) -> bool| -> BTreeSet<u32> {
        list.iter().filter_map(Code::sm).filter(takes).map(|sm| sm.number / 10).collect()
    };
    let all: Vec<_> = containers.iter().map(|(list, count)| (generations(list, |_| true), *count)).collect();
    let only_adds = |(list, count): &(List, u32)| {
        let shared = generations(list, |sm| sm.suffix != Suffix::Exact);
        shared != generations(list, |_| true) && all.iter().any(|(other, more)| more > count && *other == shared)
    };
    let width = |list: &List| {
        let numbers: BTreeSet<u32> = list.iter().filter_map(|code| Some(code.sm()?.number)).collect();
        numbers.len() + list.iter().filter(|code| code.sm().is_none()).count()
    };
    let mut usual: Vec<_> = containers.iter().filter(|it| !only_adds(it)).collect();
    let widest = usual.iter().map(|(list, _)| width(list)).max();
    usual.retain(|(list, _)| Some(width(list)) == widest);
    usual
}

fn of_list(list: &List, gpu: &Capability, takes_sass: bool) -> Fit {
    let one = |code: &Code| match (code, gpu) {
        (Code::Sass(sm), Capability::Nvidia(gpu)) if takes_sass && runs(*sm, *gpu, false) => Fit::Native,
        (Code::Ptx(sm, isa), Capability::Nvidia(gpu)) if runs(*sm, *gpu, true) => Fit::Ptx(Reverse(*isa)),
        (Code::Amd(name), Capability::Amd(own)) if name == own => Fit::Native,
        (Code::Amd(name), _) if DATA.generic_code.get(name).is_some_and(|it| gpu.is_among(it)) => Fit::Native,
        _ if code.sm().is_some() == gpu.is_nvidias() => Fit::Nothing,
        _ => Fit::OtherVendor,
    };
    list.iter().map(one).max().unwrap_or(Fit::Nothing)
}

fn runs(sm: Sm, gpu: u32, is_ptx: bool) -> bool {
    match sm.suffix {
        Suffix::Exact => sm.number == gpu,
        Suffix::None if is_ptx => sm.number <= gpu,
        Suffix::None | Suffix::Family => sm.number <= gpu && sm.number / 10 == gpu / 10,
    }
}

/// Whether a file that does not fit was most likely never meant to: it is for later GPUs, or for single ones.
pub fn is_for_other_gpus(code: &GpuCode, gpu: &Capability) -> bool {
    let all: BTreeSet<Sm> = code.containers.iter().flat_map(|(list, _)| list).filter_map(Code::sm).collect();
    match (gpu, all.first().zip(all.last())) {
        (Capability::Nvidia(gpu), Some((oldest, newest))) => {
            oldest.number > *gpu || newest.suffix == Suffix::Exact || oldest.suffix != Suffix::None
        }
        (Capability::Amd(_), None) => code.all().len() == 1,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lists are parted by `|`, and start with the number of their containers.
    fn fit(lists: &str, gpu: u32) -> Fit {
        let list = |text: &str| {
            let mut words = text.split_whitespace();
            let count = words.next().unwrap().parse().unwrap();
            (words.map(|word| word.parse().unwrap()).collect(), count)
        };
        let code = GpuCode { containers: lists.split('|').map(list).collect(), ..GpuCode::default() };
        Fit::of(&code, &Capability::Nvidia(gpu), true)
    }

    #[test]
    fn each_kind_of_code_runs_where_the_guide_says() {
        let gpus = [75, 80, 86, 89, 90, 100, 103, 120, 121];
        for (code, expected) in [
            ("sm_80", vec![80, 86, 89]),
            ("sm_86", vec![86, 89]),
            ("sm_100f", vec![100, 103]),
            ("sm_100a", vec![100]),
            ("compute_90a@8.0", vec![90]),
            ("compute_100f@8.8", vec![100, 103]),
            ("compute_100@8.8", vec![100, 103, 120, 121]),
        ] {
            let fitting = gpus.into_iter().filter(|gpu| fit(&format!("1 {code}"), *gpu) > Fit::Nothing);
            assert_eq!(fitting.collect::<Vec<_>>(), expected, "{code}");
        }
    }

    #[test]
    fn the_general_containers_decide_unless_they_are_the_exception() {
        assert_eq!(fit("27 sm_80 sm_90 | 8 sm_100a", 100), Fit::Nothing);
        assert_eq!(fit("375 sm_80 sm_90 | 3 sm_80 sm_90 sm_100a", 100), Fit::Nothing);
        assert_eq!(fit("27 sm_80 sm_90 sm_100 | 18 sm_90a", 100), Fit::Native);
        assert_eq!(fit("15 sm_80 sm_86 sm_90a | 496 sm_100", 100), Fit::Native);
        assert_eq!(fit("1 sm_80 | 1 sm_90", 90), Fit::Native);
    }
}
