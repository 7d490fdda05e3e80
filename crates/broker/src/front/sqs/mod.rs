//! Amazon SQS's JSON protocol. A standard queue is an unordered queue and a FIFO queue an ordered one, with the message
//! group as its partition. Whoever receives is the queue's queue mode.

mod actions;
mod attributes;
mod batch;
mod bounded;
mod call;
mod contents;
mod fault;
mod gateway;
mod handle;
mod move_tasks;
mod names;
mod queues;
mod receive;
mod redrive_policy;
mod send;
mod settle;
mod signature;
mod tags;

pub(super) use gateway::GATEWAY;
