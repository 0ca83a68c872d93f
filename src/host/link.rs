//! The speed and width of a PCIe link.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    /// In GT/s.
    pub speed: f32,
    pub width: u32,
}

impl Link {
    pub fn of_generation(generation: u32, width: u32) -> Option<Self> {
        Self::new(*[2.5, 5.0, 8.0, 16.0, 32.0, 64.0].get(generation.checked_sub(1)? as usize)?, width)
    }

    /// A virtual function, or a device that has dropped off, gives 0 or all ones.
    pub fn new(speed: f32, width: u32) -> Option<Self> {
        (speed > 0.0 && speed.is_finite() && (1..=32).contains(&width)).then_some(Self { speed, width })
    }

    pub fn limited_by(self, other: Self) -> Self {
        Self { speed: self.speed.min(other.speed), width: self.width.min(other.width) }
    }
}

impl fmt::Display for Link {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "x{} at {} GT/s", self.width, self.speed)
    }
}
