//! Making a template of a pod, with the claims, networks and nodes that it refers to.

use std::collections::BTreeMap;

use super::node::Node;
use super::reader::{Pod, Reader};
use super::spec::PodSpec;
use super::template::{LISTS, Template, assembled, locate};
use super::{Malformed, claims, networks, nodes};
use crate::base::doubt::Doubt;
use crate::base::text::{UNKNOWN, shortened};
use crate::target::{Devices, Gap, Matters};

impl<'a> Reader<'a> {
    /// A container whose image cannot be told is skipped, for the reason `imageless` if it names none.
    pub fn add_assembled(&mut self, mut pod: Pod<'a>, imageless: &Doubt) -> Result<(), Malformed> {
        self.spend(&pod.spec)?;
        for list in LISTS {
            pod.spec = pod.spec.changing(list, |container| {
                let doubt = match container.get("image").text() {
                    // One that is no container, or whose image is no string, is refused when it is read.
                    None if !container.is_map() || container.get("image").is_map() => return container,
                    None => imageless.clone(),
                    Some(image) if image.contains(UNKNOWN) => Doubt::new("its image is chosen when it runs")
                        .help("give the parameter a value, or lint the image by itself"),
                    Some(_) => return container,
                };
                let role = pod.role.as_ref().map(|role| format!("{role}, ")).unwrap_or_default();
                let name = container.text_at("name").unwrap_or_default();
                self.skip_at(&container, &format!("{role}container {name}"), doubt);
                Node::Absent
            });
        }
        self.add_spent(pod)
    }

    pub fn add(&mut self, pod: Pod<'a>) -> Result<(), Malformed> {
        self.spend(&pod.spec)?;
        self.add_spent(pod)
    }

    fn add_spent(&mut self, pod: Pod<'a>) -> Result<(), Malformed> {
        self.spend(&pod.metadata)?;
        let mut origins = BTreeMap::from([(String::new(), self.spot(&pod.spec))]);
        pod.spec.origins(&assembled(), &mut origins);
        let spec: PodSpec = serde_path_to_error::deserialize(pod.spec.to_value()).map_err(|error| {
            let parts = error.path().iter().map(|part| part.to_string().trim_matches(['[', ']']).to_owned());
            locate(&origins, &parts.fold(assembled(), |at, part| at.below(part))).refuse(error.inner().to_string())
        })?;
        let mut template = Template {
            role: pod.role.map(|role| shortened(&role, 253)),
            spec,
            span: pod.span,
            nodes: Vec::new(),
            attached: Devices::default(),
            resources: BTreeMap::new(),
            claims: BTreeMap::new(),
            gaps: pod.gaps.into_iter().map(|unjudged| Gap { unjudged, matters: Matters::Always }).collect(),
            files: pod.files,
            copies: pod.copies,
            origins,
        };
        claims::resolve(self, &mut template, &pod.spec)?;
        networks::resolve(self, &mut template, &pod.metadata)?;
        nodes::resolve(self, &mut template, &pod.spec, &pod.metadata)?;
        self.workload.templates.push(template);
        Ok(())
    }
}
