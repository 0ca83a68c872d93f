//! Remembering which symbols did not bind.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

/// The fingerprints of an object and of its scope, and whether binding is lazy.
type Question = (u64, u64, bool);

/// The undefined symbols for each question. Venvs, launches and proofs ask the same again and again.
#[derive(Default)]
pub struct Bindings(pub(super) RefCell<HashMap<Question, Rc<[String]>>>);
