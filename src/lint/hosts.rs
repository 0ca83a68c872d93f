//! Linting nodes.

use std::collections::BTreeSet;

use crate::host::{Node, Probe, Usual};
use crate::policy::{Case, HostContext, Rules};
use crate::report::{Finding, HostReport, Report, with_command};

pub fn lint_hosts(rules: &Rules, nodes: &[(Node, Probe)]) -> Report {
    let usual = Usual::among(nodes.iter().map(|(node, _)| node));
    let report = |(node, probe): &(Node, Probe)| {
        let context = HostContext { node, probe, usual: &usual };
        let mut findings = rules.policy.findings(Case::Host(&context));
        let waived = rules.waivers.apply(&node.name, &mut findings, &mut BTreeSet::new());
        HostReport::new(
            node,
            findings.iter().map(with_command).collect(),
            waived.into_iter().map(Finding::waived).collect(),
        )
    };
    Report { hosts: nodes.iter().map(report).collect(), ..Report::empty() }
}
