use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Lines, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

use super::Kafka;

pub(super) const DEADLINE: Duration = Duration::from_secs(60);

/// A server process, killed when dropped.
pub(crate) struct Server {
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
    report: BTreeMap<String, String>,
    log: Arc<Mutex<String>>,
    log_reader: Option<JoinHandle<()>>,
}

/// How a server ended.
#[derive(Debug)]
pub(crate) struct Exit {
    pub(crate) status: Option<i32>,
    pub(crate) log: String,
}

impl Server {
    pub(crate) fn start(command: &mut Command) -> Self {
        let mut server = Self::spawn(command);
        assert!(server.reaches("ready"), "the server did not start: {:?}", server.wait());
        server
    }

    pub(crate) fn refusal(command: &mut Command) -> Exit {
        let mut server = Self::spawn(command);
        assert!(!server.reaches("ready"), "the server started");
        server.wait()
    }

    pub(crate) fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap()).lines();
        let lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let log = Arc::<Mutex<String>>::default();
        let written = log.clone();
        let read_log = move || lines.for_each(|line| written.lock().push_str(&(line.unwrap() + "\n")));
        Self { child, output, report: BTreeMap::new(), log, log_reader: Some(thread::spawn(read_log)) }
    }

    /// What it has logged so far.
    pub(crate) fn log(&self) -> String {
        self.log.lock().clone()
    }

    /// Reads the start-up report up to the line with this label. False if the server exits first.
    pub(crate) fn reaches(&mut self, wanted: &str) -> bool {
        while !self.reports(wanted) {
            let Some(line) = self.output.next().transpose().unwrap() else { return false };
            let (label, value) = line.split_once(' ').unwrap();
            self.report.entry(label.to_owned()).or_insert_with(|| value.trim().to_owned());
        }
        true
    }

    pub(crate) fn reports(&self, label: &str) -> bool {
        self.report.contains_key(label)
    }

    /// The value on the first line with this label.
    pub(crate) fn reported(&self, label: &str) -> &str {
        &self.report[label]
    }

    pub(crate) fn kafka(&self) -> Kafka {
        Kafka::connect(self.reported("kafka"))
    }

    /// The whole response, from its status line on.
    pub(crate) fn get(&self, path: &str) -> String {
        self.request(&format!("GET {path}"), "Host: localhost", "")
    }

    pub(crate) fn request(&self, method_and_path: &str, headers: &str, body: &str) -> String {
        let mut stream = TcpStream::connect(self.reported("http").replace("0.0.0.0", "127.0.0.1")).unwrap();
        let framing = format!("Content-Length: {}\r\nConnection: close", body.len());
        let request = format!("{method_and_path} HTTP/1.1\r\n{headers}\r\n{framing}\r\n\r\n{body}");
        stream.write_all(request.as_bytes()).unwrap();
        io::read_to_string(stream).unwrap()
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub(crate) fn signal(self, signal: Signal) -> Exit {
        kill_process(self.pid(), signal).unwrap();
        self.wait()
    }

    /// Stops the server, which must go cleanly, and returns its log.
    pub(crate) fn stop(self) -> String {
        let exit = self.signal(Signal::TERM);
        assert_eq!(exit.status, Some(0), "{exit:?}");
        exit.log
    }

    pub(crate) fn wait(mut self) -> Exit {
        let deadline = Instant::now() + DEADLINE;
        loop {
            if let Some(status) = self.child.try_wait().unwrap() {
                self.log_reader.take().unwrap().join().unwrap();
                return Exit { status: status.code(), log: self.log() };
            }
            assert!(Instant::now() < deadline, "the server did not exit");
            thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // `pheme cluster local` must get the chance to stop its nodes.
        if self.reports("node1") && matches!(self.child.try_wait(), Ok(None)) {
            let _ = kill_process(self.pid(), Signal::TERM);
        } else {
            let _ = self.child.kill();
        }
        let _ = self.child.wait();
    }
}

impl Exit {
    /// Checks the status, and that one line of error has all of `words`.
    #[track_caller]
    pub(crate) fn expect(&self, status: i32, words: &[&str]) {
        assert_eq!(self.status, Some(status), "{self:?}");
        let errors: Vec<_> = self.log.lines().filter(|line| line.starts_with("error: ")).collect();
        assert!(matches!(errors[..], [line] if words.iter().all(|word| line.contains(word))), "{self:?}");
    }
}
