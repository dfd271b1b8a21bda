//! Real clusters under faults, judged by invariants. `docs/testing.md` says how to run them.

/// Makes a test that runs in a sandbox out of every named `async fn()`.
macro_rules! in_sandbox {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            #[ignore = "needs root and network tools: run scripts/chaos"]
            fn run() {
                crate::lab::sandbox::run(concat!(module_path!(), "::run"), super::$test());
            }
        }
    )+};
}

mod checks;
mod faults;
mod history;
mod lab;
mod measure;
mod memory;
mod run;
mod scenarios;
mod soak;
mod workload;
