//! Reading one object into the pod templates that it will run.

use super::library::Library;
use super::node::Node;
use super::template::{MpiStyle, Template, Workload};
use super::{Budget, Malformed, Spot, yaml};
use crate::base::doubt::{Doubt, Unjudged};
use crate::base::text::shortened;
use crate::target::Span;

/// The memory for the pod templates of one object, with all that it refers to.
pub const TEMPLATES_LIMIT: usize = 32 << 20;
/// A pod template as an operator would make it.
#[derive(Clone, Default)]
pub(super) struct Pod<'a> {
    pub role: Option<String>,
    pub metadata: Node<'a>,
    pub spec: Node<'a>,
    pub span: Span,
    /// How many of it one job has. See [`Reader::join`].
    pub copies: u64,
    pub gaps: Vec<Unjudged>,
    pub files: Vec<(String, String)>,
}

pub(super) struct Reader<'a> {
    pub library: &'a Library,
    pub object: Node<'a>,
    pub workload: Workload,
    /// Objects that it holds or creates.
    pub inner: Vec<Node<'a>>,
    pub budget: Budget,
}

impl<'a> Reader<'a> {
    pub fn new(object: Node<'a>, outer_namespace: Option<String>, library: &'a Library, budget: Budget) -> Self {
        let metadata = object.get("metadata");
        let name = |field: &str| metadata.text_at(field).map(|name| shortened(&name, 253));
        let workload = Workload {
            kind: object.text_at("kind").map_or_else(|| "Pod".into(), |kind| shortened(&kind, 253)),
            name: name("name").or_else(|| name("generateName")).unwrap_or_default(),
            namespace: name("namespace").or(outer_namespace),
            skipped: Vec::new(),
            owners: metadata.get("ownerReferences").items().iter().filter_map(|it| it.text_at("kind")).collect(),
            mpi: MpiStyle::of(&object),
            templates: Vec::new(),
            size: 0,
        };
        Self { library, object, workload, inner: Vec::new(), budget }
    }

    pub fn spot(&self, part: &Node) -> Spot {
        part.spot().or(self.object.spot()).cloned().unwrap_or_default()
    }

    /// Reading `part` once more counts towards the object's limit.
    pub fn spend(&mut self, part: &Node) -> Result<(), Malformed> {
        let at = self.spot(&Node::Absent);
        self.budget.spend(part.size(), &at)
    }

    /// An object of the workload's own namespace.
    pub fn find(&self, kind: &'static str, name: &str) -> Option<Node<'a>> {
        self.library.find(kind, name, self.workload.namespace.as_deref())
    }

    /// `part` is empty for the whole object.
    pub fn skip(&mut self, part: &str, doubt: Doubt) {
        self.skip_at(&Node::Absent, part, doubt);
    }

    pub fn skip_at(&mut self, at: &Node, part: &str, doubt: Doubt) {
        let title = self.workload.title();
        let what = if part.is_empty() { title } else { format!("{title}, {}", shortened(part, 253)) };
        let entry = (self.spot(at), doubt.about(what));
        if self.workload.skipped.last() != Some(&entry) {
            self.workload.skipped.push(entry);
        }
    }

    /// The YAML or JSON in a string.
    pub fn parse(&mut self, text: &Node<'a>) -> Result<Node<'a>, Malformed> {
        let Some(written) = text.text() else { return Ok(text.clone()) };
        // Each of these marks may start a value.
        let marks = written.bytes().filter(|byte| b",:-[{*".contains(byte)).count();
        self.budget.spend(marks * size_of::<Node>(), &self.spot(&Node::Absent))?;
        let value = yaml::embedded(&written).map_err(|why| self.spot(text).refuse(format!("not valid YAML: {why}")))?;
        let parsed = Node::made(value, text.spot());
        self.spend(&parsed)?;
        Ok(parsed)
    }

    /// The templates from this number on are one job, which spans nodes if more than one of its pods has GPUs.
    pub fn join(&mut self, first: usize) {
        let templates = &mut self.workload.templates[first..];
        let has_gpus = |template: &Template| template.containers().any(|(_, container)| container.asks_for_gpus());
        let any_has_gpus = templates.iter().any(has_gpus);
        let counted = templates.iter().filter(|template| has_gpus(template) == any_has_gpus);
        let pods = counted.fold(0, |sum: u64, template| sum.saturating_add(template.copies));
        for template in templates {
            template.span = span_of(pods);
        }
    }
}

pub(super) fn span_of(nodes: u64) -> Span {
    if nodes > 1 { Span::Many } else { Span::One }
}
