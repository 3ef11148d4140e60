//! `pheme mqtt route`.

use clap::{Args, Subcommand};
use pheme_client::api::mqtt::{Route, RouteList};
use serde_json::json;

use crate::commands::output::{self, harmless, table};
use crate::commands::{CommandError, Target};

#[derive(Debug, Args)]
#[command(after_help = "What no route matches goes to the topic `mqtt`.

Examples:
  pheme mqtt route set 'sensors/#' telemetry
  pheme mqtt route list
  pheme mqtt route remove 'sensors/#'")]
pub(crate) struct Options {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    target: Target,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// List the routes
    List,
    /// Have a topic hold the MQTT topics that a filter matches
    #[command(alias = "add")]
    Set {
        /// Such as 'sensors/#'
        filter: String,
        /// It is created if it is missing
        topic: String,
    },
    /// Remove a route, and leave its topic as it is
    #[command(alias = "delete")]
    Remove {
        /// The route's filter
        filter: String,
    },
}

pub(super) async fn run(Options { action, target }: Options) -> Result<(), CommandError> {
    let client = target.client().await?;
    match action {
        Action::List => {
            let routes = client.mqtt_routes().await?;
            let rows = routes.iter().map(|route| [route.filter.clone(), route.topic.clone()]);
            let text = table(["FILTER", "TOPIC"], rows);
            output::print(&target, &RouteList { routes }, &text);
        }
        Action::Set { filter, topic } => {
            let route = client.set_mqtt_route(&Route { filter, topic }).await?;
            output::print(
                &target,
                &route,
                &harmless(&format!("{} now goes to {}", route.filter, route.topic)),
            );
        }
        Action::Remove { filter } => {
            client.remove_mqtt_route(&filter).await?;
            let text = harmless(&format!("removed the route of {filter}"));
            output::print(&target, &json!({ "removed": filter }), &text);
        }
    }
    Ok(())
}
