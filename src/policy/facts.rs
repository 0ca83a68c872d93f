//! All that the models say of one stack. Checks judge these.

use std::cell::OnceCell;
use std::rc::Rc;

use crate::base::doubt::Answer;
use crate::gpu::Kernels;
use crate::jit::{Installed, Workshop};
use crate::nccl::Nccl;
use crate::python::{
    Collision, Imports, InterpreterFault, Packages, Requirements, collisions, interpreter_fault, is_meant_for_gpus,
};
use crate::stack::Stack;
use crate::target::Fabric;
use crate::transport::{Need, Transports};

pub struct Facts {
    pub stack: Rc<Stack>,
    /// `None` when the stack has no use for NCCL. Every report shows it, so it is worked out at once.
    pub nccl: Answer<Option<Nccl>>,
    // The others are worked out when a rule first asks.
    collisions: OnceCell<Answer<Vec<Collision>>>,
    interpreter: OnceCell<Answer<Option<(String, InterpreterFault)>>>,
    packages: OnceCell<Answer<Packages>>,
    requirements: OnceCell<Answer<Requirements>>,
    imports: OnceCell<Answer<Imports>>,
    kernels: OnceCell<Answer<Kernels>>,
    compilers: OnceCell<Answer<Vec<Installed>>>,
    transports: OnceCell<Answer<Transports>>,
}

impl Facts {
    pub fn of(stack: Rc<Stack>) -> Self {
        Self {
            nccl: stack.files().doubts.answer(|| Nccl::of(&stack)),
            stack,
            collisions: OnceCell::new(),
            interpreter: OnceCell::new(),
            packages: OnceCell::new(),
            requirements: OnceCell::new(),
            imports: OnceCell::new(),
            kernels: OnceCell::new(),
            compilers: OnceCell::new(),
            transports: OnceCell::new(),
        }
    }

    pub fn collisions(&self) -> &[Collision] {
        self.once(&self.collisions, collisions).as_slice()
    }

    pub fn interpreter_fault(&self) -> Option<&(String, InterpreterFault)> {
        self.once(&self.interpreter, interpreter_fault).as_ref()
    }

    pub fn packages(&self) -> &Packages {
        self.once(&self.packages, Packages::of)
    }

    pub fn requirements(&self) -> &Requirements {
        self.once(&self.requirements, |stack| Requirements::of(stack, self.packages()))
    }

    pub fn imports(&self) -> &Imports {
        self.once(&self.imports, |stack| match stack.files().doubts.during(|| self.interpreter_fault()).0 {
            Some(_) => Imports::default(),
            None => Imports::of(stack, self.packages()),
        })
    }

    pub fn kernels(&self) -> &Kernels {
        // A package's code is what it is, whatever is unsure about its import.
        self.once(&self.kernels, |stack| {
            Kernels::of(stack, self.packages(), stack.files().doubts.during(|| self.imports()).0)
        })
    }

    pub fn compilers(&self) -> &[Installed] {
        self.once(&self.compilers, |stack| Workshop::of(stack, self.packages()).map(Installed::all).unwrap_or_default())
            .as_slice()
    }

    pub fn transports(&self) -> &Transports {
        self.once(&self.transports, |stack| {
            let nccl = self.nccl.guess().as_ref().filter(|nccl| nccl.root.guess().is_ok());
            // Each transport's own searches raise what is unsure for it.
            let ((packages, started), _) = stack
                .files()
                .doubts
                .during(|| (self.packages(), nccl.map_or(&stack.start.guess().process, Nccl::running)));
            Transports::of(stack, packages, started)
        })
    }

    /// What its transports must reach.
    pub fn need<'a>(&self, fabric: Option<&'a Fabric>) -> Need<'a> {
        let named = self.stack.mounted.scenario.place.gpu.as_ref().and_then(|gpu| gpu.capability.as_ref());
        let (gpu, _) = self.stack.files().doubts.during(|| {
            let has_gpu = is_meant_for_gpus(&self.stack).is_some() || self.kernels().used().next().is_some();
            let is_nvidias = named.map_or_else(|| !self.kernels().is_for_amd(), |it| it.is_nvidias());
            has_gpu.then_some(if is_nvidias { "cuda" } else { "rocm" })
        });
        Need { fabric, gpu }
    }

    /// For a report, which must not start work that no rule asked for.
    pub fn imports_so_far(&self) -> Option<&Imports> {
        self.imports.get().map(Answer::guess)
    }

    /// Raises the fact's doubts each time that it is asked for.
    fn once<'a, T>(&self, cell: &'a OnceCell<Answer<T>>, model: impl FnOnce(&Stack) -> T) -> &'a T {
        cell.get_or_init(|| self.stack.files().doubts.answer(|| model(&self.stack)))
    }
}

/// Those of the stacks that use NCCL. The doubts about the others are reported by a rule of their own.
pub fn nccl_stacks(facts: &[Facts]) -> impl Iterator<Item = &Nccl> + Clone {
    facts.iter().filter_map(|facts| facts.nccl.guess().as_ref())
}
