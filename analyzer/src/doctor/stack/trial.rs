//! Gets every step of a plan answered, in as many jobs as hangs and crashes make necessary.

use std::ffi::OsString;

use super::facts::{Outcome, RouteResult, Trial};
use super::launching::{self, Launch, Stage};
use super::protocol::{Answer, Direction, Plan, Step};
use super::routes::CONTROL;

pub fn both_ways<'a>(routes: impl IntoIterator<Item = &'a str>) -> Vec<Step> {
    let steps =
        |route: &str| [Direction::Send, Direction::Recv].map(|it| Step::Route(route.into(), it));
    routes.into_iter().flat_map(steps).collect()
}

pub fn run(launcher: &[OsString], plan: Plan) -> Trial {
    let first = launching::launch(launcher, &plan).unwrap_or_default();
    complete(launcher, plan, first)
}

/// Runs the steps that the `first` job left unanswered.
pub fn complete(launcher: &[OsString], plan: Plan, first: Launch) -> Trial {
    gather(plan, first, |plan| launching::launch(launcher, plan).unwrap_or_default())
}

fn gather(mut plan: Plan, mut launch: Launch, mut again: impl FnMut(&Plan) -> Launch) -> Trial {
    let mut trial = Trial { settings: plan.settings.clone(), ..Trial::default() };
    loop {
        let answered = launch.answers.len().min(plan.steps.len());
        plan.steps.drain(..answered).zip(launch.answers).for_each(|(step, it)| trial.add(step, it));
        // A step is blamed only if it fails as a job's first. Otherwise the cause may be an
        // earlier step, the memory that those locked, or a busy machine.
        if answered == 0 && !plan.steps.is_empty() {
            if launch.stage == Stage::NotBegun {
                trial.skip(&mut plan.steps, |_| true, "the job ended before this was tried");
            } else if let Step::Route(route, direction) = plan.steps.remove(0) {
                let outcome = if launch.timed_out { Outcome::Hung } else { Outcome::Crashed };
                let answer = match launch.stage == Stage::Released || route == CONTROL {
                    true => Answer::Transferred { outcome, new_pages: false },
                    false => Answer::Impossible("the job failed before the release".into()),
                };
                trial.add(Step::Route(route.clone(), direction), answer);
                let is_moot = |other: &str| other == route || route == CONTROL;
                trial.skip(&mut plan.steps, is_moot, &format!("not tried once {route} had failed"));
            }
        }
        if plan.steps.is_empty() {
            return trial;
        }
        launch = again(&plan);
    }
}

impl Trial {
    /// Removes from `steps` the skipped routes' steps, and those that belong to no route.
    fn skip(&mut self, steps: &mut Vec<Step>, is_skipped: impl Fn(&str) -> bool, reason: &str) {
        let is_kept = |step: &Step| matches!(step, Step::Route(route, _) if !is_skipped(route));
        for step in steps.extract_if(.., |step| !is_kept(step)) {
            self.add(step, Answer::Impossible(reason.into()));
        }
    }

    fn add(&mut self, step: Step, answer: Answer) {
        match (step, answer) {
            (_, Answer::BytesPerSecond(speed)) => self.bytes_per_second = Some(speed),
            (Step::Route(route, _), Answer::Impossible(reason)) => {
                self.result_of(route).reason.get_or_insert(reason);
            }
            (Step::Route(route, direction), Answer::Transferred { outcome, new_pages }) => {
                let result = self.result_of(route);
                result.new_pages |= new_pages;
                match direction {
                    Direction::Send => result.send = outcome,
                    Direction::Recv => result.recv = outcome,
                }
            }
            _ => {}
        }
    }

    fn result_of(&mut self, route: String) -> &mut RouteResult {
        let at = self.routes.iter().position(|result| result.route == route).unwrap_or_else(|| {
            let (send, recv) = (Outcome::Untested, Outcome::Untested);
            self.routes.push(RouteResult { route, send, recv, new_pages: false, reason: None });
            self.routes.len() - 1
        });
        &mut self.routes[at]
    }
}

#[cfg(test)]
mod tests {
    use super::Outcome::{Crashed, Untested};
    use super::*;

    /// The outcomes of three routes on a stack that crashes where `crashes(position, route)` says.
    fn outcomes(crashes: impl Fn(usize, &str) -> bool) -> [Outcome; 3] {
        let routes = [CONTROL, "punch", "munmap"];
        let launch = |plan: &Plan| {
            let survives = |(at, step): &(usize, &Step)| !matches!(step, Step::Route(route, _) if crashes(*at, route));
            let answers = plan.steps.iter().enumerate().take_while(survives);
            let answer = |_| Answer::Transferred { outcome: Outcome::Ok, new_pages: true };
            Launch {
                answers: answers.map(answer).collect(),
                stage: Stage::Released,
                ..Launch::default()
            }
        };
        let plan = Plan { steps: both_ways(routes), ..Plan::default() };
        let trial = gather(plan.clone(), launch(&plan), launch);
        routes.map(|route| trial.outcome(route))
    }

    #[test]
    fn a_route_is_blamed_only_for_its_own_crash() {
        assert_eq!(outcomes(|_, route| route == "punch"), [Outcome::Ok, Crashed, Outcome::Ok]);
        assert_eq!(outcomes(|at, _| at == 3), [Outcome::Ok; 3]);
    }

    #[test]
    fn nothing_is_tried_after_the_control_fails() {
        assert_eq!(outcomes(|_, _| true), [Crashed, Untested, Untested]);
    }
}
