//! A group that asks for new messages gets those that came after it was created, and no older one. It is created
//! by its first pop, or by a promise before that.

use std::time::Duration;

use freshq_engine::Pop;
use freshq_engine::model::Subscription;
use freshq_protocol::{Promise, PromiseRequest, QueueOptions};

use crate::client::{Reader, configure, new_id, push_one};
use crate::network::chance;
use crate::stored;
use crate::world::World;

const QUEUE: &str = "starting";

pub(super) async fn tell(world: &World) {
    configure(world, QUEUE, QueueOptions::default()).await;
    push_one(world, QUEUE).await;
    while world.is_stormy() {
        let group = new_id();
        let reader = Reader { subscription: Subscription::New, ..Reader::new(QUEUE, &group) };
        if chance(0.7) {
            let request = PromiseRequest { max_lag_seconds: 5.0, ..PromiseRequest::default() };
            let promise = Promise::try_from(request).unwrap();
            world.insist(async |engine| engine.set_promise(reader.name(), promise).await).await;
        } else {
            let first_pop = Pop { wait: Duration::ZERO, ..reader.any_pop() };
            let delivery = world.insist(async |engine| engine.pop(&first_pop).await).await;
            assert!(delivery.is_none(), "{group} was given history at its first pop");
        }

        let new = push_one(world, QUEUE).await;
        let mut has_come = false;
        while !has_come || stored::is_behind(world, reader).await {
            for message in reader.work(world).await.into_iter().flat_map(|batch| batch.messages) {
                assert_eq!(message.id, new, "{group} was given history");
                has_come = true;
            }
        }
    }
}
