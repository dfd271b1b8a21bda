//! The one place that gives the API client's errors their exit codes, and words them for flags.

use chancery_api::client::{Error, ReplicaError};
use chancery_api::problem::Problem;

use super::{Exit, Failure, bad_input};

const IN_DOUBT_HINT: &str =
    "read the result once the cluster answers again, before you repeat the write";
const UNAVAILABLE_HINT: &str = "`chancery cluster` shows whether a majority of the replicas is up";
const UNREACHABLE_HINT: &str = "give their admin addresses with --server or CHANCERY_SERVER, or start a cluster with `chancery dev`";

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        let message = error.to_string();
        let failure =
            |exit, details, hint| Failure::new(exit, &message).details(details).hint(hint);
        match error {
            Error::Refused { problem, .. } => refusal(*problem),
            Error::InvalidRequest(_) => Failure::usage(message),
            Error::Download(_) => Failure::negative(message),
            Error::EndlessList(_) | Error::MalformedList(..) => Failure::unreachable(message),
            Error::Unreachable { replicas, .. } => {
                failure(Exit::Unreachable, lines(&replicas), UNREACHABLE_HINT)
            }
            Error::Unavailable { replicas, .. } => {
                failure(Exit::Unreachable, lines(&replicas), UNAVAILABLE_HINT)
            }
            Error::InDoubt { replicas } => failure(Exit::Unknown, lines(&replicas), IN_DOUBT_HINT),
            Error::InDoubtAndUnauthenticated(problem) => {
                failure(Exit::Unknown, vec![refusal(*problem).message], IN_DOUBT_HINT)
            }
        }
    }
}

fn lines(replicas: &[ReplicaError]) -> Vec<String> {
    let line = |error: &ReplicaError| {
        let hint = if error.is_unknown_ca { "; give the cluster's CA with --ca-cert" } else { "" };
        format!("{error}{hint}")
    };
    replicas.iter().map(line).collect()
}

fn refusal(problem: Problem) -> Failure {
    let code = Some(problem.code().to_owned());
    let findings = problem.errors.into_iter().map(|finding| chancery_proto::Problem {
        file: finding.file,
        line: finding.line,
        resource: finding.resource,
        field: finding.field,
        message: finding.message,
    });
    let mut failure =
        Failure { code, findings: findings.collect(), ..Failure::negative(problem.detail) };
    if failure.is_about_input() {
        // The detail repeats a single finding, so only one of the two is shown.
        match &failure.findings[..] {
            [] => {}
            [only] if only.line.is_none() && only.resource.is_none() => failure.findings.clear(),
            all => failure.message = bad_input(all.len()),
        }
    } else if failure.has_code("owned") {
        failure.message = failure.message.replace("take_over=true", "--take-over");
    } else if failure.has_code("guard") || failure.has_code("rollout-undone") {
        failure.message = failure.message.replace("force=true", "--force");
    } else if failure.has_code("unauthenticated") {
        failure.message = failure.message.replace(", as `Authorization: Bearer TOKEN`", "");
        failure = failure.hint("give a valid one with --token-file, --token or CHANCERY_TOKEN");
    } else if failure.has_code("precondition") {
        failure.message = format!("nothing was written, because {}", failure.message);
    }
    failure
}

#[cfg(test)]
mod tests {
    use chancery_api::problem::TYPE_PREFIX;

    use super::*;

    fn problem(code: &str, detail: &str) -> Box<Problem> {
        let (kind, detail) = (format!("{TYPE_PREFIX}{code}"), detail.to_owned());
        Box::new(Problem { kind, title: String::new(), status: 400, detail, errors: Vec::new() })
    }

    #[test]
    fn only_a_write_in_doubt_has_an_unknown_outcome() {
        for (error, exit) in [
            (Error::Refused { problem: problem("guard", ""), after_doubt: true }, Exit::Negative),
            (Error::Unreachable { is_write: true, replicas: vec![] }, Exit::Unreachable),
            (Error::Unavailable { is_write: true, replicas: vec![] }, Exit::Unreachable),
            (Error::InDoubt { replicas: vec![] }, Exit::Unknown),
            (Error::InDoubtAndUnauthenticated(problem("unauthenticated", "")), Exit::Unknown),
        ] {
            let failure = Failure::from(error);
            assert_eq!(failure.exit, exit, "{failure:?}");
        }
    }

    #[test]
    fn a_guard_names_the_flag_and_not_the_parameter() {
        assert_eq!(refusal(*problem("guard", "stopped (force=true)")).message, "stopped (--force)");
    }
}
