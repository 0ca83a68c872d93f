//! The two things that imglint reads from a PCI function's configuration space (Linux, `pci_regs.h`).

use scroll::{LE, Pread};

use super::Known;
use super::link::Link;

const CONVENTIONAL: usize = 0x100;
const EXPRESS_CAPABILITY: u8 = 0x10;
const ACS_CAPABILITY: u32 = 0x000d;
/// Request and completion redirect.
pub const ACS_REDIRECTS: u16 = 0x04 | 0x08;
const ACS_BITS: [&str; 7] =
    ["SrcValid", "TransBlk", "ReqRedir", "CmpltRedir", "UpstreamFwd", "EgressCtrl", "DirectTrans"];

/// The ACS control word, or `None` when the function has no such capability.
pub fn acs_control(config: &[u8]) -> Known<Option<u16>> {
    let cut = || format!("only {} bytes of its config space can be read; the rest needs root", config.len());
    if config.len() == CONVENTIONAL {
        // Without extended config access the kernel gives no more, whatever a PCIe function has.
        return express_capability(config).map_or(Ok(None), |_| Err("its extended config space is not exposed".into()));
    }
    let mut at = CONVENTIONAL;
    for _ in 0..1024 {
        let header: u32 = config.pread_with(at, LE).map_err(|_| cut())?;
        let next = (header >> 20) as usize & 0xffc;
        if header == u32::MAX {
            return Err("its config space reads as all ones, so it does not answer".into());
        } else if header & 0xffff == ACS_CAPABILITY {
            return config.pread_with(at + 6, LE).map(Some).map_err(|_| cut());
        } else if next < CONVENTIONAL {
            return Ok(None);
        }
        at = next;
    }
    Err("its list of capabilities loops".into())
}

/// As `lspci` writes them.
pub fn acs_flags(control: u16) -> String {
    let flags = ACS_BITS
        .iter()
        .enumerate()
        .map(|(bit, name)| format!("{name}{}", if control >> bit & 1 == 1 { '+' } else { '-' }));
    flags.collect::<Vec<_>>().join(" ")
}

/// What the function can do, and what it does now.
pub fn link(config: &[u8]) -> Option<(Link, Link)> {
    let at = express_capability(config)?;
    let decode = |offset: usize| {
        let word: u16 = config.pread_with(at + offset, LE).ok()?;
        Link::of_generation(u32::from(word & 0xf), u32::from(word >> 4 & 0x3f))
    };
    decode(0x0c).zip(decode(0x12))
}

fn express_capability(config: &[u8]) -> Option<usize> {
    let pointer = |at: usize| config.get(at).map(|next| usize::from(next & 0xfc)).filter(|next| *next >= 0x40);
    std::iter::successors(pointer(0x34), |at| pointer(at + 1))
        .take(48)
        .find(|at| config.get(*at) == Some(&EXPRESS_CAPABILITY))
}
