//! What the system tests do not bring about: the finer rules, and names that a shell would misread.

use freshq_freshness::{Backlog, Database, Facts, History, Keeper, Observation, Recent, diagnose};
use freshq_protocol::{Cause, Diagnosis, Figures, Promise, State, Time, Verdict};

const PROMISE: Promise =
    Promise { max_lag_seconds: 5.0, min_workers: 2, max_workers: 8, startup_seconds: 1.5, backpressure: true };

/// Four workers are a minute behind on many partitions.
struct Late {
    state: State,
    figures: Figures,
    backlog: Backlog,
    recent: Recent,
}

impl Default for Late {
    fn default() -> Self {
        Self {
            state: State::Broken,
            figures: Figures { depth: 1000, oldest_seconds: 60.0, throughput: 40.0, workers: 4, ..Figures::default() },
            backlog: Backlog { leased: 4, runnable: 500, known_partitions: 500, ..Backlog::default() },
            recent: Recent { completed: 400.0, handler_seconds: Some(0.1), offered_rate: 50.0, ..Recent::default() },
        }
    }
}

impl Late {
    fn diagnosis(&self) -> Diagnosis {
        diagnose(&Facts {
            queue: "a b",
            group: "$(rm) 'x'",
            is_ordered: true,
            speaks_sqs: false,
            pause: None,
            has_begun: true,
            is_measured: true,
            promise: Some(PROMISE),
            verdict: Some(&Verdict { state: self.state, ..Verdict::default() }),
            figures: self.figures,
            backlog: &self.backlog,
            recent: &self.recent,
            refusals: &[],
            database: &Database::default(),
        })
    }
}

fn causes(change: impl FnOnce(&mut Late)) -> Vec<String> {
    let mut late = Late::default();
    change(&mut late);
    late.diagnosis().causes.into_iter().map(|cause| cause.code).collect()
}

#[test]
fn causes_are_ranked_and_a_remedy_that_would_not_help_is_not_given() {
    assert_eq!(causes(|_| {}), ["too_few_workers"]);
    assert_eq!(causes(|late| late.recent.failed = 100.0), ["too_few_workers", "failing_handlers"]);
    assert_eq!(causes(|late| late.recent.failed = 500.0), ["failing_handlers"]);
    assert_eq!(causes(|late| late.recent.is_on_plateau = true), ["slow_handlers"]);
    assert_eq!(causes(|late| late.recent.handler_seconds = Some(6.0)), ["slow_handlers", "too_few_workers"]);
    assert_eq!(causes(|late| late.backlog.oldest_partition_depth = 900), ["too_few_workers", "hot_partition"]);
    assert_eq!(causes(|late| late.figures = Figures::default()), ["recovering"]);
    let keeping_up = |late: &mut Late| {
        late.state = State::Kept;
        late.figures.oldest_seconds = 1.0;
    };
    assert_eq!(causes(keeping_up), [""; 0]);
}

#[test]
fn a_command_quotes_names_and_keeps_the_rest_of_the_promise() {
    let mut late = Late::default();
    late.figures.workers = 8;
    late.recent.greatest_depth = 2000.0;
    let words = shlex::split(late.diagnosis().causes[0].command.as_ref().unwrap()).unwrap();
    assert_eq!(words[..5], ["freshq", "promise", "set", "a b", "$(rm) 'x'"]);
    assert_eq!(words[5..].join(" "), "--within 5s --max-workers 45 --min-workers 2 --startup 1.5s --backpressure");
}

/// The states that a promise goes through, with one observation a second.
fn states(periods: impl IntoIterator<Item = Observation>) -> Vec<State> {
    let mut history = History::default();
    let mut keeper = Keeper::default();
    let judge = |(second, seen): (usize, Observation)| {
        let seen = Observation { seconds: 1.0, ..seen };
        let recent = history.observe(&seen, Time::EPOCH.plus(1000.0 + second as f64));
        keeper.observe(&PROMISE, &seen, &recent).verdict.state
    };
    let mut states: Vec<State> = periods.into_iter().enumerate().map(judge).collect();
    states.dedup();
    states
}

fn ending(completed: f64, given_up: f64, seconds: usize) -> Vec<Observation> {
    vec![Observation { completed, failed: given_up, given_up, ..Observation::default() }; seconds]
}

#[test]
fn failures_count_against_the_latest_deliveries_and_are_forgotten() {
    let mended = [ending(100.0, 0.0, 50), ending(0.0, 100.0, 12), ending(10.0, 0.0, 20)];
    assert_eq!(states(mended.concat()), [State::Kept, State::Broken, State::Kept]);
    let one_among_few = [ending(1.0, 0.0, 2), ending(0.0, 0.0, 30), ending(0.0, 1.0, 1), ending(0.0, 0.0, 10)];
    assert_eq!(states(one_among_few.concat()), [State::Kept]);
    assert_eq!(states([ending(0.0, 1.0, 1), ending(0.0, 0.0, 70)].concat()), [State::AtRisk, State::Kept]);
}

#[test]
fn a_few_retries_raise_no_alert_and_many_are_remembered_while_they_rest() {
    let failing = |failed, retrying, seconds| vec![Observation { failed, retrying, ..Observation::default() }; seconds];
    assert_eq!(states([failing(1.0, 1.0, 2), ending(1.0, 0.0, 1)].concat()), [State::Kept]);
    let long_backoff = [failing(50.0, 50.0, 1), failing(0.0, 50.0, 300)].concat();
    assert_eq!(states(long_backoff.clone()), [State::AtRisk]);
    assert_eq!(
        states([long_backoff, ending(50.0, 0.0, 1), ending(0.0, 0.0, 5)].concat()),
        [State::AtRisk, State::Kept]
    );
}

/// The first cause of a late group whose one worker is busy throughout, and ends so many messages in each second.
fn first_cause_at_pace(completed: &[f64]) -> Cause {
    let mut history = History::default();
    let mut late = Late::default();
    late.figures.workers = 1;
    for (second, completed) in completed.iter().enumerate() {
        let seen = Observation { seconds: 1.0, busy_seconds: 1.0, completed: *completed, ..Observation::default() };
        late.recent = history.observe(&seen, Time::EPOCH.plus(1000.0 + second as f64));
    }
    late.diagnosis().causes.remove(0)
}

#[test]
fn a_hang_a_slow_handler_and_a_large_batch_are_told_apart() {
    let evidence = |completed: &[f64]| first_cause_at_pace(completed).evidence;
    assert!(evidence(&[[10.0; 9], [0.0; 9]].concat()).contains("finished none in 9 s"));
    assert!(evidence(&[0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0]).contains("takes 5 s"));
    assert!(evidence(&[0.0, 0.0, 0.0, 0.0, 200.0, 0.0, 0.0, 0.0, 0.0]).contains("hold a batch for about 5 s"));
    assert_eq!(first_cause_at_pace(&[10.0; 9]).code, "too_few_workers");
}

#[test]
fn a_message_that_rests_keeps_neither_old_dead_letters_nor_old_successes_in_mind() {
    let resting = |seconds| vec![Observation { retrying: 1.0, ..Observation::default() }; seconds];
    assert_eq!(states([ending(0.0, 3.0, 1), resting(80)].concat()), [State::Broken, State::Kept]);

    let mut history = History::default();
    history.observe(&Observation { seconds: 1.0, completed: 1000.0, ..Observation::default() }, Time::EPOCH.plus(1.0));
    let failing = Observation { seconds: 1.0, failed: 10.0, retrying: 10.0, ..Observation::default() };
    assert_eq!(history.observe(&failing, Time::EPOCH.plus(90.0)).failure_rate(), 1.0);
}

#[test]
fn a_handler_that_puts_messages_off_is_neither_hung_nor_slow() {
    let putting_off = Observation { seconds: 1.0, busy_seconds: 1.0, put_off: 10.0, ..Observation::default() };
    let recent = History::default().observe(&putting_off, Time::EPOCH.plus(1.0));
    assert_eq!((recent.handler_seconds, recent.current_hold, recent.failure_rate()), (Some(0.1), 0.0, 0.0));
}
