//! The runtime's promises, tested through the public API.

mod devices;
mod failure;
mod groups;
mod limits;
mod memory;
mod order;
mod refusals;
mod shutdown;
mod support;
mod threads;
mod views;
mod watchdog;
