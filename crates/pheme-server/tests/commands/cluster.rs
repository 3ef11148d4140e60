//! `pheme cluster drain`. The commands that start and stop nodes are tested with `pheme serve`.

use crate::run::Run;
use crate::support::{Home, eventually, settled};

#[test]
fn a_drained_node_leads_nothing_until_it_is_undrained() {
    let home = Home::new();
    let first = home.start("--name first");
    let second = home.join(&first, "--name second");
    settled(&[&first, &second]);
    let shows = |row: &str| {
        let table = String::from_utf8(home.pheme(&first, "cluster status").feed("").1).unwrap();
        table.split_whitespace().collect::<Vec<_>>().join(" ").contains(row).then_some(())
    };

    assert!(home.pheme(&first, "cluster drain second").text().starts_with("node 2 is drained"));
    eventually(|| shows("second full up,drained 0 6"));
    settled(&[&first, &second]);
    assert_eq!(home.pheme(&first, "cluster undrain 2").json()["node"], 2);
    eventually(|| shows("second full up 3 6"));
}
