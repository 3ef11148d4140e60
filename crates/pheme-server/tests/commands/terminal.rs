//! The commands on a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use rustix::fs::{Mode, OFlags, open};
use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::run::{LINE_TIMEOUT, Run};
use crate::support::{Home, eventually};

const UP: &str = "\x1b[A";
const CONTROL_C: &str = "\x03";
const CONTROL_D: &str = "\x04";

struct Terminal {
    child: Child,
    keyboard: File,
    output: Receiver<Vec<u8>>,
    unseen: String,
}

impl Terminal {
    fn run(mut command: Command) -> Self {
        let mut screen = File::from(openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap());
        grantpt(&screen).and_then(|()| unlockpt(&screen)).unwrap();
        tcsetwinsize(&screen, Winsize { ws_row: 24, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        let name = ptsname(&screen, Vec::new()).unwrap();
        let device = || open(&name, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty()).unwrap();
        let child =
            command.env("TERM", "xterm").stdin(device()).stdout(device()).stderr(device()).spawn().unwrap();

        let (keyboard, (sender, output)) = (screen.try_clone().unwrap(), mpsc::channel());
        thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = screen.read(&mut buffer) {
                let _ = sender.send(buffer[..count].to_vec());
            }
        });
        Self { child, keyboard, output, unseen: String::new() }
    }

    fn types(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Waits for this text, after all that was waited for before.
    #[track_caller]
    fn shows(&mut self, text: &str) -> &mut Self {
        while !self.unseen.contains(text) {
            let Ok(more) = self.output.recv_timeout(LINE_TIMEOUT) else {
                panic!("no {text:?} in {:?}", self.unseen)
            };
            self.unseen.push_str(&String::from_utf8_lossy(&more));
        }
        self.unseen = self.unseen.split_once(text).unwrap().1.to_owned();
        self
    }

    fn status(&mut self) -> Option<i32> {
        eventually(|| self.child.try_wait().unwrap()).code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn the_shell_completes_remembers_and_shows_notices_above_what_is_being_typed() {
    let home = Home::new();
    let server = home.start("--name s1");
    home.pheme(&server, "topic create orders -p 2").text();
    let mut one = Terminal::run(home.pheme(&server, "shell one"));
    one.shows("one> ")
        .types("su\t\tor\t)\r")
        .shows("one subscribed orders and can get partition 0 and 1\r\n");

    one.shows("one> ").types("get (topic=ord").shows("=ord");
    let mut two = home.pheme(&server, "shell two").begin();
    two.send("subscribe (topic=orders)");
    one.shows("one subscribed orders and can get partition 0\r\n").shows("one> get (topic=ord");
    one.types("ers)\r").shows("Error: topic orders has no data left\r\n");
    one.shows("one> ").types("mistake").shows("mistake").types(CONTROL_C).shows("\r\n").shows("one> ");
    assert_eq!(one.types(CONTROL_D).status(), Some(0));

    let mut again = Terminal::run(home.pheme(&server, "shell one"));
    again.shows("one> ").types(UP).shows("get (topic=orders)");
    kill_process(Pid::from_child(&again.child), Signal::TERM).unwrap();
    assert_eq!(again.status(), Some(0));
    assert!(tcgetattr(&again.keyboard).unwrap().local_modes.contains(LocalModes::ECHO));
}

#[test]
fn the_shell_prints_mqtt_messages_above_what_is_being_typed() {
    let home = Home::new();
    let server = home.start("");
    let mut one = Terminal::run(home.pheme(&server, "shell one"));
    one.shows("one> ")
        .types("sub bedroom/#\r")
        .shows("one subscribed")
        .shows("one> ")
        .types("pub a")
        .shows("a");
    home.pheme(&server, "pub bedroom/temperature 68").text();
    one.shows("bedroom/temperature 68\r\n").shows("one> pub a");
}

#[test]
fn producing_shows_progress_and_a_consumed_value_cannot_drive_the_terminal() {
    let home = Home::new();
    let server = home.start("");
    home.write("input.txt", "é\x1b[2J\n");
    Terminal::run(home.pheme(&server, "produce events input.txt")).shows("100%").shows("stored 1 message");
    Terminal::run(home.pheme(&server, "consume events")).shows("\\u{1b}[2J\r\n");
}
