use rustix::process::{Pid, Signal, kill_process, test_kill_process};

use crate::support::{BINARY, Home, Server, eventually};

fn local(home: &Home, flags: &str) -> Server {
    Server::spawn(
        home.program(BINARY).args(["cluster", "local", "--auto-ports"]).args(flags.split_whitespace()),
    )
}

fn pids(cluster: &Server) -> [Pid; 3] {
    let pid = |name| cluster.reported(name).strip_prefix("pid ")?.parse().ok().and_then(Pid::from_raw);
    ["node1", "node2", "node3"].map(|name| pid(name).unwrap())
}

#[test]
fn three_local_nodes_outlive_one_of_them_stop_on_ctrl_c_and_start_again() {
    let home = Home::new();
    for _ in 0..2 {
        let mut cluster = local(&home, "");
        assert!(cluster.reaches("bootstrap"), "{:?}", cluster.wait());
        assert_eq!(cluster.reported("bootstrap").split(',').count(), 3);

        let pids = pids(&cluster);
        kill_process(pids[2], Signal::KILL).unwrap();
        eventually(|| {
            let (exit, table) = home.ask_at(cluster.reported("server"), "status");
            (exit.status == Some(0) && table.lines().any(|row| row.contains("node3") && row.contains("down")))
                .then_some(())
        });

        let exit = cluster.signal(Signal::INT);
        assert!(exit.status == Some(0) && exit.log.contains("node2  | "), "{exit:?}");
        assert!(pids.into_iter().all(|pid| test_kill_process(pid).is_err()));
    }
}

#[test]
fn a_node_that_cannot_start_stops_the_others() {
    let home = Home::new();
    home.write("pheme-local/node3", "a file where the folder should be");
    let mut cluster = local(&home, "-- --log-level warn");
    assert!(!cluster.reaches("bootstrap"));
    let pids = pids(&cluster);
    cluster.wait().expect(23, &["node3"]);
    assert!(pids.into_iter().all(|pid| test_kill_process(pid).is_err()));
}

#[test]
fn nodes_that_need_a_login_start_and_do_not_outlive_a_killed_parent() {
    let home = Home::new();
    home.write("password", "a first password");
    let mut cluster = local(&home, "--nodes 2 -- --admin-password-file password");
    assert!(cluster.reaches("bootstrap"), "{:?}", cluster.wait());
    cluster.signal(Signal::KILL);
    // An orphan's process id lingers until somebody reaps it, but its lock ends with it.
    for node in ["node1", "node2"] {
        let flags = format!("--data-dir pheme-local/{node} --key-file missing");
        eventually(|| (home.refusal(&flags).status == Some(6)).then_some(()));
    }
}
