//! The server's side of docs/socket.md.

mod bad_lines;
mod connections;
mod garbage;
mod limits;
mod serving;
