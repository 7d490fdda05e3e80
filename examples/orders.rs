//! The code of `docs/consumers.md`, against a running broker: `cargo run --example orders`.

use freshq_client::{Client, Message, Outcome, Outgoing};

async fn bill(message: Message) -> Outcome {
    match message.json::<u32>() {
        Ok(order) => {
            println!("billed order {order}");
            Outcome::Complete
        }
        Err(error) => Outcome::DeadLetter(error.to_string()),
    }
}

async fn consume(client: &Client, stop: impl Future) -> freshq_client::Result<()> {
    client.consumer("orders", "billing").from_start().run(bill, stop).await?;
    Ok(())
}

async fn produce(client: &Client) -> freshq_client::Result<()> {
    let producer = client.producer("orders");
    for order in 1..=3 {
        let message = Outgoing::json(&order)?.partition("alice");
        producer.send(message).await.into_result()?;
    }
    Ok(())
}

pub(crate) async fn run(client: &Client, stop: impl Future) -> freshq_client::Result<()> {
    produce(client).await?;
    consume(client, stop).await
}

#[tokio::main]
async fn main() -> freshq_client::Result<()> {
    let url = std::env::var("FRESHQ_URL").unwrap_or("http://127.0.0.1:6632".to_owned());
    run(&Client::new(&url)?, tokio::signal::ctrl_c()).await
}
