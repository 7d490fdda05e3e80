//! Every action, with who may call it.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::call::Call;
use super::fault::{Kind, Result};
use super::{move_tasks, queues, receive, send, settle, tags};
use crate::auth::Role::{self, Admin, ReadOnly, ReadWrite, WriteOnly};
use crate::front::http::BodyKind::{self, Send, Settings};
use crate::front::http::Reply;

pub(super) const RECEIVE: &str = "ReceiveMessage";

pub(super) struct Operation {
    /// Any one of them will do.
    pub(super) roles: &'static [Role],
    pub(super) body: BodyKind,
    pub(super) handler: fn(Call) -> BoxFuture<'static, Result<Reply>>,
}

macro_rules! action {
    ($($role:ident)|+, $body:ident, $handler:path) => {
        Operation { roles: &[$($role),+], body: $body, handler: |call| $handler(call).boxed() }
    };
}

pub(super) fn named(name: &str) -> Result<Operation> {
    Ok(match name {
        "SendMessage" => action!(WriteOnly, Send, send::send),
        "SendMessageBatch" => action!(WriteOnly, Send, send::send_batch),
        RECEIVE => action!(ReadWrite, Settings, receive::receive),
        "DeleteMessage" => action!(ReadWrite, Settings, settle::delete),
        "DeleteMessageBatch" => action!(ReadWrite, Settings, settle::delete_batch),
        "ChangeMessageVisibility" => action!(ReadWrite, Settings, settle::change_visibility),
        "ChangeMessageVisibilityBatch" => action!(ReadWrite, Settings, settle::change_visibility_batch),

        "CreateQueue" => action!(ReadWrite, Settings, queues::create),
        "GetQueueUrl" => action!(WriteOnly | ReadOnly, Settings, queues::url),
        "ListQueues" => action!(ReadOnly, Settings, queues::list),
        "GetQueueAttributes" => action!(ReadOnly, Settings, queues::get_attributes),
        "SetQueueAttributes" => action!(ReadWrite, Settings, queues::set_attributes),
        "PurgeQueue" => action!(Admin, Settings, queues::purge),
        "DeleteQueue" => action!(Admin, Settings, queues::delete),
        "ListDeadLetterSourceQueues" => action!(ReadOnly, Settings, queues::list_dead_letter_sources),

        "TagQueue" => action!(ReadWrite, Settings, tags::tag),
        "UntagQueue" => action!(ReadWrite, Settings, tags::untag),
        "ListQueueTags" => action!(ReadOnly, Settings, tags::list),

        "StartMessageMoveTask" => action!(ReadWrite, Settings, move_tasks::start),
        "ListMessageMoveTasks" => action!(ReadOnly, Settings, move_tasks::list),
        "CancelMessageMoveTask" => action!(ReadWrite, Settings, move_tasks::cancel),

        "AddPermission" | "RemovePermission" => {
            let remedy = "give each client a key with a role, from: freshq token --sqs";
            return Err(Kind::UnsupportedOperation.because(format!("{name} is not supported by freshq; {remedy}")));
        }
        _ => return Err(Kind::UnknownOperation.because("X-Amz-Target names no action of SQS")),
    })
}
