//! Publishes a few orders and reads them back as they arrive.
//!
//! ```sh
//! cargo run --example orders -- 127.0.0.1:8080 127.0.0.1:8081 127.0.0.1:8082
//! ```

use pheme_client::api::Code;
use pheme_client::api::messages::NewMessage;
use pheme_client::api::reading::TailQuery;
use pheme_client::api::topics::NewTopic;
use pheme_client::{Client, Credentials, Error};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let mut client = Client::new(std::env::args().skip(1))?;
    if let Ok(token) = std::env::var("PHEME_TOKEN") {
        client = client.with_credentials(&Credentials::Token(token))?;
    }

    let topic = NewTopic { name: "orders".to_owned(), partitions: Some(3), ..NewTopic::default() };
    match client.create_topic(&topic).await {
        Err(error) if error.code() != Some(Code::TopicExists) => return Err(error),
        _ => {}
    }

    let mut tail = client.tail("orders", TailQuery::default()).await?;
    let orders = [("table-1", "soup"), ("table-2", "bread"), ("table-1", "tea")].map(|(table, dish)| {
        NewMessage { key: Some(table.into()), value: Some(dish.into()), ..NewMessage::default() }
    });
    client.publish_batch("orders", &orders).await?;

    for _ in &orders {
        let order = tail.message().await?;
        let dish = order.value.unwrap_or_default();
        println!("partition {}, offset {}: {}", order.partition, order.offset, dish.escape_ascii());
    }
    Ok(())
}
