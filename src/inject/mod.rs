//! What a call means in each protocol, and how a fault is carried out on it.

pub mod etcd;
pub mod exchange;
pub mod injector;
pub mod kube;
pub mod peer;
pub mod protobuf;
pub mod webhook;
