//! All that the models say of one stack. Checks judge these.

use std::cell::OnceCell;
use std::rc::Rc;

use crate::base::doubt::Answer;
use crate::nccl::Nccl;
use crate::python::{Collision, collisions};
use crate::stack::Stack;

pub struct Facts {
    pub stack: Rc<Stack>,
    /// `None` when the stack has no use for NCCL. Every report shows it, so it is worked out at once.
    pub nccl: Answer<Option<Nccl>>,
    // The others are worked out when a rule first asks.
    collisions: OnceCell<Answer<Vec<Collision>>>,
}

impl Facts {
    pub fn of(stack: Rc<Stack>) -> Self {
        Self { nccl: stack.files().doubts.answer(|| Nccl::of(&stack)), stack, collisions: OnceCell::new() }
    }

    pub fn collisions(&self) -> &[Collision] {
        self.once(&self.collisions, collisions).as_slice()
    }

    /// Raises the fact's doubts each time that it is asked for.
    fn once<'a, T>(&self, cell: &'a OnceCell<Answer<T>>, model: fn(&Stack) -> T) -> &'a T {
        cell.get_or_init(|| self.stack.files().doubts.answer(|| model(&self.stack)))
    }
}

/// Those of the stacks that use NCCL. The doubts about the others are reported by a rule of their own.
pub fn nccl_stacks(facts: &[Facts]) -> impl Iterator<Item = &Nccl> + Clone {
    facts.iter().filter_map(|facts| facts.nccl.guess().as_ref())
}
