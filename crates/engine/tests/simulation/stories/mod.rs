//! Each story has queues of its own, so any of them can run side by side.

mod consuming;
mod controls;
mod deletion;
mod pipeline;
mod poison;
mod pushing;
mod receipts;
mod retention;
mod seeking;
mod sending;
mod starting;
mod timers;

use futures_util::future::{FutureExt, join_all};

use crate::world::World;

/// Tells two of the stories at once. They share statements, as unrelated users do.
pub(crate) async fn tell_some(world: &World) {
    let mut stories = vec![
        consuming::tell(world).boxed_local(),
        controls::tell(world).boxed_local(),
        deletion::tell(world).boxed_local(),
        pipeline::tell(world).boxed_local(),
        poison::tell(world).boxed_local(),
        pushing::tell(world).boxed_local(),
        receipts::tell(world).boxed_local(),
        retention::tell(world).boxed_local(),
        seeking::tell(world).boxed_local(),
        sending::tell(world).boxed_local(),
        starting::tell(world).boxed_local(),
        timers::tell(world).boxed_local(),
    ];
    fastrand::shuffle(&mut stories);
    stories.truncate(2);
    join_all(stories).await;
}
