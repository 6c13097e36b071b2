//! Judges an NCCL call on memory that was replaced under a registration of its communicator.

use pinwatch_trace::facts;

use super::blame::blame_owner;
use crate::model::{Holder, Use};
use crate::report::{Finding, Level, Role};
use crate::rules::Context;

pub fn judge(context: &Context, usage: &Use, holder: &Holder, story: Finding) -> Option<Finding> {
    usage.transfer()?;
    let mut finding = blame_owner(story);
    let (made_by, release) =
        (finding.api(Role::Registration).to_owned(), finding.api(Role::Release).to_owned());
    if !made_by.ends_with("Register") {
        let setting = [facts::ENVIRONMENT, "NCCL_GRAPH_REGISTER"].concat();
        (context.trace.catalog.fact(&setting) != Some("0")).then_some(())?;
        for step in finding.events.iter_mut().filter(|step| step.role == Role::Registration) {
            step.label =
                format!("under capture, {}", step.label.replace("registered", "could register"));
        }
        finding.cause = format!(
            "NCCL may register a captured call's buffers for the life of the graph, and {release} \
             released the pages meanwhile"
        );
        finding.fixes[0] =
            "destroy the graph before the memory is released and capture it again afterwards, or \
             set NCCL_GRAPH_REGISTER=0"
                .into();
        finding.settings = vec!["NCCL_GRAPH_REGISTER=0".into()];
    }
    let finding = Finding {
        level: Level::Likely,
        message: format!(
            "{} used memory whose pages were replaced while it was registered with NCCL",
            finding.api(Role::Use)
        ),
        evidence: "NCCL looks a registration up by its address alone, and the old one was still \
                   in place"
            .into(),
        missing_link: Some(
            "the trace does not show whether NCCL transferred these bytes directly, as it does \
             over RDMA and NVLink, or copied them"
                .into(),
        ),
        ..finding
    };
    Some(context.despite_guard(finding, holder))
}
