use crate::common::output_of;
use crate::support::*;

#[test]
fn rescue_shows_both_rows_and_names_the_culprit() {
    let shown = output_of(&mut example("rescue"));
    assert!(["\noff ", "\non ", "rescue::Shop"].iter().all(|part| shown.contains(part)), "{shown}");
    let mut lines = shown.lines();
    assert!(
        lines.any(|it| it.contains("rescue::save_order") && it.ends_with("<- your code")),
        "{shown}"
    );
}

#[test]
fn pool_runs_its_tour() {
    let shown = output_of(&mut example("pool"));
    assert!(shown.contains("added up to 500000500000"), "{shown}");
}
