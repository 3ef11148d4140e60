//! One message a request, and the cheapest request that the server answers.

use anyhow::{Context, Result};
use clap::{Args, Subcommand, value_parser};

use super::{Field, Target, Topic, VALUE, write_body};
use crate::command_line;
use crate::measure::{Extent, Figures, Meter, percentiles};
use crate::note::{Note, Tally, body_bytes_parser, wall_time};
use crate::socket::{Connection, drive};
use crate::suite::{Row, Suite};

pub(crate) const ROWS: &[Row] = &[Row {
    name: "http-publish",
    about: "one 100 B message a request, 64 connections",
    run: |suite| suite.in_turn(|| on_pheme(suite, "publish"), "readyz", || on_pheme(suite, "ready")),
}];

fn on_pheme(suite: &Suite, line: &str) -> Result<Figures> {
    suite.with_installation(|installation| {
        let (_server, target) = installation.start_with_http(&[])?;
        command_line::parse::<Workload>(line)?.run(&target)
    })
}

#[derive(Subcommand)]
pub(crate) enum Workload {
    /// Publish one message a request, with one request in flight on each connection.
    Publish {
        #[command(flatten)]
        load: Load,
        /// The size of each message.
        #[arg(long, default_value_t = 100, value_parser = body_bytes_parser())]
        body_bytes: usize,
    },
    /// Ask for `/readyz` in the same way.
    Ready(Load),
}

#[derive(Args)]
pub(crate) struct Load {
    #[command(flatten)]
    extent: Extent,
    /// How many requests are in flight.
    #[arg(long, default_value_t = 64, value_parser = value_parser!(u32).range(1..=10_000))]
    connections: u32,
}

impl Workload {
    pub(crate) fn run(&self, target: &Target) -> Result<Figures> {
        match self {
            Self::Publish { load, body_bytes } => {
                target.with_topic(|topic| publish(target, topic, load, *body_bytes))
            }
            Self::Ready(load) => {
                let route = target.route("GET", "/readyz");
                load.measure(target, 0, |request| route.write_bare(request))
            }
        }
    }
}

impl Load {
    fn measure(
        &self,
        target: &Target,
        body_bytes: usize,
        mut write: impl FnMut(&mut Vec<u8>),
    ) -> Result<Figures> {
        let mut connections: Vec<Connection> =
            (0..self.connections).map(|_| target.connect()).collect::<Result<_>>()?;
        let mut run = |extent| drive(&mut connections, extent, 1, |_, request| write(request), |_, _| Ok(()));
        run(self.extent.warm_up())?;
        let meter = Meter::start(target.process())?;
        let driven = run(self.extent)?;
        let mut figures = meter.finish(driven.messages, body_bytes)?;
        figures.extend(percentiles(driven.latencies));
        Ok(figures)
    }
}

fn publish(target: &Target, topic: &Topic, load: &Load, body_bytes: usize) -> Result<Figures> {
    let (route, mut sent) = (target.route("POST", &format!("{}/messages", topic.path)), 0);
    let figures = load.measure(target, body_bytes, |request| {
        route.write_start(request);
        write_body(request, |out| Note { number: sent, due_ms: 0 }.write_body(body_bytes, out));
        sent += 1;
    })?;
    read_back(target, topic, Tally::new(0, sent, body_bytes))?;
    Ok(figures)
}

fn read_back(target: &Target, topic: &Topic, mut tally: Tally) -> Result<()> {
    let (mut connection, cursor, mut start) =
        (target.connect()?, Field::new("cursor"), "from=earliest".to_owned());
    loop {
        let mut request = Vec::new();
        target.route("GET", &format!("{}/messages?{start}", topic.path)).write_bare(&mut request);
        let (page, now) = (connection.call(&request)?, wall_time());
        VALUE.each(page).try_for_each(|body| tally.accept(body, now).map(drop))?;
        if memchr::memmem::rfind(page, b"\"is_at_end\":true").is_some() {
            return Ok(tally.finish()?);
        }
        start =
            format!("cursor={}", str::from_utf8(cursor.each(page).next().context("a page has no cursor")?)?);
    }
}
