//! Argo Workflows: the pod of each template, with the parameters that its callers pass.
//! After argoproj/argo-workflows, workflow/controller/workflowpod.go.

use std::collections::{BTreeMap, VecDeque};

use indexmap::IndexMap;

use super::{is_shared, no_image, text};
use crate::base::doubt::Doubt;
use crate::base::text::UNKNOWN;
use crate::target::Span;
use crate::workload::node::Node;
use crate::workload::reader::{Pod, Reader};
use crate::workload::{Malformed, Spot};

/// A template that is called in more ways is judged once more, with what differs between the calls unknown.
const CALL_LIMIT: usize = 16;
const SCRIPT_FILE: &str = "/argo/staging/script";
const BODIES: [&str; 4] = ["container", "script", "containerSet", "resource"];
/// A template's own replaces the workflow's whole.
const POD_FIELDS: [&str; 7] = [
    "nodeSelector",
    "affinity",
    "securityContext",
    "hostNetwork",
    "imagePullSecrets",
    "serviceAccountName",
    "resourceClaims",
];

/// By the tag that stands for each, such as `inputs.parameters.size`.
type Values = BTreeMap<String, String>;

struct Call<'a> {
    template: Node<'a>,
    /// The object whose templates its steps name: a place in `Run::scopes`.
    scope: usize,
    arguments: Values,
}

struct Run<'a, 'r> {
    reader: &'r mut Reader<'a>,
    spec: Node<'a>,
    globals: Values,
    /// The templates of the workflow, and then of each object that it refers to.
    scopes: IndexMap<(&'static str, String), IndexMap<String, Node<'a>>>,
    waiting: VecDeque<Call<'a>>,
    /// The inputs that each template has been read with.
    seen: BTreeMap<(Spot, String), Vec<Values>>,
}

pub fn read(reader: &mut Reader) -> Result<(), Malformed> {
    let mut spec = reader.object.get("spec.workflowSpec").or(reader.object.get("spec"));
    let base = spec.get("workflowTemplateRef");
    if base.exists() {
        let Some(template) = referred(reader, &base) else { return Ok(()) };
        reader.spend(&template)?;
        spec = template.get("spec").patched(spec);
    }
    let mut globals = parameters(&spec.get("arguments"), "workflow.parameters.");
    globals.extend(reader.workload.namespace.clone().map(|namespace| ("workflow.namespace".to_owned(), namespace)));
    let templates = by_name(&spec);
    let scopes = IndexMap::from([(("", String::new()), templates.clone())]);
    let is_shared = is_shared(&reader.object);
    let mut run = Run { reader, spec: spec.clone(), globals, scopes, waiting: VecDeque::new(), seen: BTreeMap::new() };
    // The workflow's arguments are also its first template's.
    let first =
        [spec.get("entrypoint"), spec.get("onExit")].map(|name| spec.pick(&["arguments"]).with("template", name));
    let is_run_already = |step: &Node| {
        let template = step.text_at("template").and_then(|name| templates.get(&name));
        is_shared && template.is_some_and(|template| run.reader.library.is_used(template))
    };
    let steps: Vec<Node> = first.into_iter().filter(|step| !is_run_already(step)).collect();
    for step in steps.into_iter().chain(spec.get("hooks").fields().into_values()) {
        run.call(&step, 0, &Values::new())?;
    }
    run.finish()?;
    // Any template can be submitted as the entrypoint.
    for template in templates.into_values() {
        let is_read = run.seen.contains_key(&run.key(&template)) || is_shared && run.reader.library.is_used(&template);
        if !is_read && !base.exists() {
            run.waiting.push_back(Call { template, scope: 0, arguments: Values::new() });
            run.finish()?;
        }
    }
    Ok(())
}

fn kind_of(reference: &Node) -> &'static str {
    if reference.is("clusterScope", "true") { "ClusterWorkflowTemplate" } else { "WorkflowTemplate" }
}

/// One that is not in the input is listed as skipped.
fn referred<'a>(reader: &mut Reader<'a>, reference: &Node<'a>) -> Option<Node<'a>> {
    let kind = kind_of(reference);
    let name = reference.text_at("name").unwrap_or_default();
    let found =
        if kind == "WorkflowTemplate" { reader.find(kind, &name) } else { reader.library.find(kind, &name, None) };
    if found.is_none() {
        reader.skip_at(reference, "", reader.library.missing(kind, &name));
    }
    found
}

fn by_name<'a>(spec: &Node<'a>) -> IndexMap<String, Node<'a>> {
    spec.get("templates").items().into_iter().map(|it| (it.text_at("name").unwrap_or_default(), it)).collect()
}

/// One that has no value yet, or takes it from elsewhere, is unknown.
fn parameters(holder: &Node, prefix: &str) -> Values {
    let entry = |parameter: &Node| {
        let value = ["value", "default"].map(|field| parameter.get(field)).into_iter().find(Node::exists);
        let value = value.filter(|_| !parameter.get("valueFrom").exists());
        let value = value.map_or_else(|| UNKNOWN.into(), |value| as_text(&value));
        Some((format!("{prefix}{}", parameter.text_at("name")?), value))
    };
    holder.get("parameters").items().iter().filter_map(entry).collect()
}

fn as_text(value: &Node) -> String {
    let is_scalar = !value.is_map() && !value.is_list();
    if is_scalar { value.text().unwrap_or_default().into() } else { value.to_value().to_string() }
}

impl<'a> Run<'a, '_> {
    fn key(&self, template: &Node) -> (Spot, String) {
        (self.reader.spot(template), template.text_at("name").unwrap_or_default())
    }

    /// A tag that has no value here, such as another step's output or an expression, becomes unknown.
    fn substituted(&mut self, node: &Node<'a>, locals: &[&Values]) -> Result<Node<'a>, Malformed> {
        self.reader.spend(node)?;
        let at = self.reader.spot(node);
        let mut spent = Ok(());
        let unknown = UNKNOWN.to_string();
        let rewritten = node.rewritten(&mut |written| {
            let mut rest = Some(written).filter(|text| text.contains("{{"))?;
            let mut new = String::new();
            while let Some((before, (tag, after))) =
                rest.split_once("{{").and_then(|(a, b)| Some((a, b.split_once("}}")?)))
            {
                let value = locals.iter().chain([&&self.globals]).find_map(|values| values.get(tag.trim()));
                let value = value.unwrap_or(&unknown);
                if let Err(error) = self.reader.budget.spend(value.len(), &at) {
                    spent = Err(error);
                    return None;
                }
                new.extend([before, value]);
                rest = after;
            }
            Some(new + rest)
        });
        spent.map(|()| rewritten)
    }

    /// `step` is one of `steps`, a task of a `dag`, or a hook.
    fn call(&mut self, step: &Node<'a>, scope: usize, inputs: &Values) -> Result<(), Malformed> {
        for item in step.get("withItems").or(Node::list([text(&UNKNOWN.to_string())])).items() {
            let item = self.substituted(&item, &[inputs])?;
            let fields = item.fields().into_iter().map(|(key, value)| (format!("item.{key}"), as_text(&value)));
            let item: Values = fields.chain([("item".to_owned(), as_text(&item))]).collect();
            let named = self.substituted(&step.pick(&["template", "templateRef", "arguments"]), &[&item, inputs])?;
            let Some((template, scope)) = self.template(&named, scope)?.or(Some((step.get("inline"), scope))) else {
                continue;
            };
            if template.exists() {
                let arguments = parameters(&named.get("arguments"), "inputs.parameters.");
                self.waiting.push_back(Call { template, scope, arguments });
            }
        }
        let hooks = step.get("hooks").fields().into_values();
        let on_exit = Some(Node::Absent.with("template", step.get("onExit"))).filter(Node::exists);
        hooks.chain(on_exit).try_for_each(|hook| self.call(&hook, scope, inputs))
    }

    /// The template that a step names, and its scope.
    fn template(&mut self, step: &Node<'a>, mut scope: usize) -> Result<Option<(Node<'a>, usize)>, Malformed> {
        let reference = step.get("templateRef");
        let Some(name) = reference.text_at("template").or_else(|| step.text_at("template")) else { return Ok(None) };
        if reference.exists() {
            let key = (kind_of(&reference), reference.text_at("name").unwrap_or_default());
            if !self.scopes.contains_key(&key) {
                let Some(object) = referred(self.reader, &reference) else { return Ok(None) };
                self.reader.spend(&object)?;
                self.scopes.insert(key.clone(), by_name(&object.get("spec")));
            }
            scope = self.scopes.get_index_of(&key).unwrap_or_default();
        }
        let template = self.scopes[scope].get(&name).cloned();
        // The workflow's own templates are all read, whichever of them a name that is chosen later stands for.
        if template.is_none() && (scope > 0 || !name.contains(UNKNOWN)) {
            self.reader.skip_at(
                step,
                "",
                Doubt::new(format!("a step calls the template {name}, which is not defined")),
            );
        }
        Ok(template.map(|template| (template, scope)))
    }

    fn finish(&mut self) -> Result<(), Malformed> {
        while let Some(Call { template, scope, arguments }) = self.waiting.pop_front() {
            self.reader.library.mark_used(&template);
            let key = self.key(&template);
            let template = self.with_defaults(template);
            let declared = self.substituted(&template.get("inputs"), &[])?;
            let mut inputs = parameters(&declared, "inputs.parameters.");
            inputs.extend(arguments);
            let seen = self.seen.entry(key).or_default();
            if let Some(last) = seen.last().filter(|_| seen.len() >= CALL_LIMIT) {
                let common = |(tag, value): (&String, &String)| {
                    (tag.clone(), if inputs.get(tag) == Some(value) { value.clone() } else { UNKNOWN.into() })
                };
                inputs = last.iter().map(common).collect();
            }
            if seen.contains(&inputs) {
                continue;
            }
            seen.push(inputs.clone());
            let steps =
                template.get("steps").items().into_iter().flat_map(|group| group.get("steps").or(group).items());
            for step in steps.chain(template.get("dag.tasks").items()) {
                self.call(&step, scope, &inputs)?;
            }
            if BODIES.iter().any(|body| template.get(body).exists()) {
                self.add(&template, &inputs)?;
            }
        }
        Ok(())
    }

    /// Defaults for a container do not turn a script into one.
    fn with_defaults(&self, template: Node<'a>) -> Node<'a> {
        let fits = |(key, _): &(String, Node)| !BODIES.contains(&key.as_str()) || template.get(key).exists();
        let defaults = Node::map(self.spec.get("templateDefaults").fields().into_iter().filter(fits));
        defaults.or(Node::Absent).patched(template)
    }

    fn add(&mut self, template: &Node<'a>, inputs: &Values) -> Result<(), Malformed> {
        let template = self.substituted(template, &[inputs])?;
        let role = template.text_at("name");
        if template.get("resource").exists() {
            return self.add_resource(&template.get("resource"), role.as_deref().unwrap_or_default());
        }
        let shared = self
            .spec
            .pick(&[&POD_FIELDS[..], &["volumes", "volumeClaimTemplates", "podMetadata", "podSpecPatch"]].concat());
        let shared = self.substituted(&shared, &[inputs])?;
        let script = template.get("script");
        let files = Vec::from_iter(script.text_at("source").map(|source| (SCRIPT_FILE.to_owned(), source)));
        let main = template.get("container").or(script).adding("args", files.iter().map(|(file, _)| text(file)));
        let set = template.get("containerSet");
        let members = set
            .get("containers")
            .items()
            .into_iter()
            .map(|it| it.adding("volumeMounts", set.get("volumeMounts").items()));
        let claim = |it: Node<'a>| {
            Node::map([("name", it.get("metadata.name")), ("persistentVolumeClaim", Node::map::<&str>([]))])
        };
        let mut spec = Node::map(POD_FIELDS.map(|field| (field, template.get(field).or(shared.get(field)))))
            .adding("initContainers", template.get("initContainers").items())
            .adding("containers", Some(main).filter(Node::exists).map(|main| main.with("name", text("main"))))
            .adding("containers", members.chain(template.get("sidecars").items()))
            .adding("volumes", [template.get("volumes").items(), shared.get("volumes").items()].concat())
            .adding("volumes", shared.get("volumeClaimTemplates").items().into_iter().map(claim));
        let mut gaps = Vec::new();
        for patch in [shared.get("podSpecPatch"), template.get("podSpecPatch")] {
            let is_open = patch.text().is_some_and(|text| text.contains(UNKNOWN));
            match self.reader.parse(&patch) {
                Ok(parsed) if parsed.is_map() || !is_open => spec = spec.patched(without_argos_own(parsed)),
                Err(error) if !is_open || error.is_over_limit => return Err(error),
                _ => gaps
                    .push(Doubt::new("it is made from a parameter when the workflow runs").about("its podSpecPatch")),
            }
        }
        let metadata = shared.get("podMetadata").patched(template.get("metadata"));
        self.reader
            .add_assembled(Pod { role, metadata, spec, span: Span::One, gaps, files, ..Pod::default() }, &no_image())
    }

    fn add_resource(&mut self, resource: &Node<'a>, role: &str) -> Result<(), Malformed> {
        if ["get", "delete", "patch"].iter().any(|action| resource.is("action", action)) {
            return Ok(());
        }
        let manifest = resource.get("manifest");
        let is_open = manifest.text().is_none_or(|text| text.contains(UNKNOWN));
        match self.reader.parse(&manifest) {
            Ok(object) if object.get("kind").exists() => self.reader.inner.push(object),
            Err(error) if !is_open || error.is_over_limit => return Err(error),
            _ => {
                let doubt = Doubt::new("the object that it creates is known only when the workflow runs");
                self.reader.skip_at(resource, role, doubt.help("give that object to imglint by itself"));
            }
        }
        Ok(())
    }
}

/// A patch may be for the containers that Argo adds itself.
fn without_argos_own(patch: Node) -> Node {
    let others = |name| move |container| if Node::is(&container, "name", name) { Node::Absent } else { container };
    patch.changing("containers", others("wait")).changing("initContainers", others("init"))
}
