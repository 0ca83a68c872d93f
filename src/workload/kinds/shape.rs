//! Pod templates that are known by their shape, so that most operators' kinds need no code.

use std::sync::LazyLock;

use regex::Regex;

use crate::base::doubt::Doubt;
use crate::base::pattern::Glob;
use crate::base::text::{listed, shortened};
use crate::target::Span;
use crate::workload::node::Node;
use crate::workload::reader::{Pod, Reader, span_of};
use crate::workload::template::LISTS;
use crate::workload::{DATA, Malformed};

const GROUP_SIZE_ANNOTATION: &str = "leaderworkerset.sigs.k8s.io/size";
/// The groups of policy engines, whose rules quote pods.
const POLICY_GROUPS: [&str; 3] = ["kyverno.io/", "gatekeeper.sh/", "sigstore.dev/"];

/// With a registry, and a tag or a digest.
static FULL_REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern =
        r"^[a-z0-9.-]+(\.[a-z]+|:[0-9]+)/[a-z0-9._/-]+(:[A-Za-z0-9_.-]+)?(:[A-Za-z0-9_.-]+|@sha256:[0-9a-f]+)$";
    Regex::new(pattern).expect("a valid pattern")
});

#[derive(Default)]
struct Found<'a> {
    pods: Vec<Pod<'a>>,
    pub objects: Vec<Node<'a>>,
    /// Those that are named outside any pod template.
    images: Vec<Node<'a>>,
}

/// What stands above a value.
#[derive(Clone)]
struct Above<'a, 'b> {
    key: &'b str,
    role: Option<&'b str>,
    metadata: &'b Node<'a>,
    copies: u64,
}

pub fn read(reader: &mut Reader) -> Result<(), Malformed> {
    let version = reader.object.text_at("apiVersion").unwrap_or_default();
    if Glob::any(&DATA.inert_kinds, &reader.workload.kind) || POLICY_GROUPS.iter().any(|it| version.contains(it)) {
        return Ok(());
    }
    let mut found = Found::default();
    let metadata = reader.object.get("metadata");
    for (key, value) in reader.object.fields() {
        if !["metadata", "status"].contains(&key.as_str()) {
            found.search(&value, &Above { key: &key, role: None, metadata: &metadata, copies: 1 });
        }
    }
    let span = span(reader, &version);
    for pod in found.pods {
        reader.add(Pod { span: span.unwrap_or_default(), ..pod })?;
    }
    if span.is_none() {
        reader.join(0);
    }
    reader.inner.extend(found.objects);
    if let Some(first) = found.images.first() {
        let names =
            found.images.iter().filter_map(|image| image.text().map(String::from).or(image.text_at("repository")));
        let names = listed(names.map(|name| shortened(&name, 200)), 3);
        let images = if names.is_empty() { "an image".to_owned() } else { names };
        let doubt =
            Doubt::new(format!("it names {images} outside any pod template, and imglint does not know this kind"));
        reader.skip_at(first, "", doubt.help("lint the image by itself, or the pods that this object makes"));
    }
    Ok(())
}

/// `None` when all its pods are one job.
fn span(reader: &Reader, version: &str) -> Option<Span> {
    let workload = &reader.workload;
    let spec = reader.object.get("spec");
    let of_job = |job: Node| {
        span_of(if job.is("completionMode", "Indexed") { job.count("parallelism").unwrap_or(1) } else { 1 })
    };
    Some(match workload.kind.as_str() {
        "Job" if version.contains("volcano.sh/") => return None,
        "Job" => of_job(spec),
        "CronJob" => of_job(spec.get("jobTemplate.spec")),
        "LeaderWorkerSet" => span_of(spec.count("leaderWorkerTemplate.size").unwrap_or(1)),
        "Pod" if workload.owners.iter().any(|kind| DATA.lone_kinds.contains(kind)) => Span::One,
        "Pod" | "StatefulSet" => {
            let metadata = spec.get("template.metadata").or(reader.object.get("metadata"));
            let size = metadata.get("annotations").key(GROUP_SIZE_ANNOTATION);
            size.text().and_then(|size| size.parse().ok()).map_or(Span::Unknown, span_of)
        }
        _ if DATA.lone_kinds.contains(&workload.kind) => Span::One,
        _ if DATA.joint_kinds.contains(&workload.kind) => return None,
        _ => Span::Unknown,
    })
}

impl<'a> Found<'a> {
    fn search(&mut self, value: &Node<'a>, above: &Above<'a, '_>) {
        if value.is_list() {
            for item in value.items() {
                let name = item.text_at("name").or_else(|| item.text_at("groupName"));
                self.search(&item, &Above { role: name.as_deref().or(above.role), ..above.clone() });
            }
            return;
        }
        if !value.is_map() {
            self.images.extend(Some(value).filter(|value| is_image(above.key, value)).cloned());
            return;
        }
        if value.get("apiVersion").text().is_some() && value.get("kind").text().is_some() && value.get("spec").exists()
        {
            self.objects.push(value.clone());
            return;
        }
        let containers = value.get("containers");
        // Under another key, `containers` may be a schema's property or a policy's list of names.
        let has_image = || containers.is_list() && containers.items().iter().any(|it| it.get("image").exists());
        let is_pod = containers.exists() && (above.key == "spec" || has_image());
        let counts = [value.count("maxReplicas").max(value.count("replicas")), value.count("parallelism")];
        let copies = counts.into_iter().flatten().fold(above.copies, u64::saturating_mul);
        if is_pod {
            let role = above.role.map(str::to_owned);
            self.pods.push(Pod {
                role,
                metadata: above.metadata.clone(),
                spec: value.clone(),
                copies,
                ..Pod::default()
            });
        } else if is_image_key(above.key)
            && ["repository", "name", "value", "uri"].iter().any(|it| value.get(it).text().is_some())
        {
            self.images.push(value.clone());
            return;
        }
        let metadata = value.get("metadata");
        for (key, inner) in value.fields() {
            let is_read = is_pod && (LISTS.contains(&key.as_str()) || key == "volumes");
            let is_plumbing = ["spec", "template", "jobTemplate"].contains(&key.as_str());
            let role = if is_plumbing { above.role } else { Some(key.as_str()) };
            if !is_read && key != "metadata" {
                self.search(&inner, &Above { key: &key, role, metadata: &metadata, copies });
            }
        }
    }
}

/// Such as `image`, `trainerImage`, `imageName` or `container_image`, and not `imagePullPolicy`.
fn is_image_key(key: &str) -> bool {
    let key = key.to_lowercase().replace(['_', '-'], "");
    let rest = key.rsplit_once("image").map(|(_, rest)| rest);
    rest.is_some_and(|rest| ["", "s", "name", "uri", "url", "ref", "reference", "repository"].contains(&rest))
}

fn is_image(key: &str, value: &Node) -> bool {
    let Some(text) = value.text() else { return false };
    is_image_key(key) && !["true", "false"].contains(&&*text) || text.contains('/') && FULL_REFERENCE.is_match(&text)
}
