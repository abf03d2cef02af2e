//! Writes to stdout and stderr on a separate thread, so that a reader that stalls delays the output and not the
//! rollout.

use std::{
    fs::File,
    io::{self, Write},
    sync::{
        LazyLock, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc::{self, Sender},
    },
    thread,
    time::Duration,
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::{sync::oneshot, time::sleep};

/// While this many bytes wait for a reader, further text is dropped.
const BACKLOG: usize = 32 << 20;

static WAITING: AtomicUsize = AtomicUsize::new(0);
static DROPPED: AtomicUsize = AtomicUsize::new(0);
static STDOUT_ERROR: OnceLock<io::Error> = OnceLock::new();
/// One queue for both streams, which keeps their order on a terminal.
static QUEUE: LazyLock<Sender<Message>> = LazyLock::new(|| {
    let (sender, queue) = mpsc::channel();
    thread::spawn(move || queue.into_iter().for_each(deliver));
    sender
});

#[derive(Clone, Copy)]
pub enum Stream {
    Out,
    Err,
}

enum Message {
    Text(Stream, Vec<u8>),
    /// Is answered once everything before it in the queue has been written.
    Mark(oneshot::Sender<()>),
}

impl Stream {
    /// Queues text, or drops it if the reader is too far behind. Use it for output that keeps coming, such as progress.
    pub fn offer(self, text: impl Into<Vec<u8>>) {
        if WAITING.load(Relaxed) < BACKLOG {
            self.send(text);
        } else {
            DROPPED.fetch_add(1, Relaxed);
        }
    }

    /// Queues text that must never be dropped, such as a result.
    pub fn send(self, text: impl Into<Vec<u8>>) {
        if let dropped @ 1.. = DROPPED.swap(0, Relaxed) {
            Self::Err.send(format!(
                "warning: {dropped} lines were dropped, because the output was not being read\n"
            ));
        }
        let text = text.into();
        if !text.is_empty() {
            WAITING.fetch_add(text.len(), Relaxed);
            let _ = QUEUE.send(Message::Text(self, text));
        }
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.offer(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes one message. A write error is not passed on, since a closed pipe or a full disk must not stop a rollout
/// halfway.
fn deliver(message: Message) {
    match message {
        Message::Text(stream, text) => {
            let _ = match stream {
                Stream::Out => {
                    io::stdout().write_all(&text).and_then(|()| io::stdout().flush()).map_err(|error| {
                        STDOUT_ERROR.get_or_init(|| error);
                    })
                }
                Stream::Err => io::stderr().write_all(&text).map_err(drop),
            };
            WAITING.fetch_sub(text.len(), Relaxed);
        }
        Message::Mark(reached) => drop(reached.send(())),
    }
}

/// Waits until everything that was queued so far has been written.
pub async fn flushed() {
    let (mark, reached) = oneshot::channel();
    let _ = QUEUE.send(Message::Mark(mark));
    let _ = reached.await;
}

/// The first error in writing to stdout. A broken pipe does not count, since it means that the reader wanted no more.
pub fn stdout_error() -> Option<&'static io::Error> {
    STDOUT_ERROR.get().filter(|error| error.kind() != io::ErrorKind::BrokenPipe)
}

/// Waits until the reader of stdout has gone, or a write to stdout has failed.
pub async fn stdout_closed() {
    let is_closed = || {
        let stdout = io::stdout();
        let mut errors = [PollFd::new(&stdout, PollFlags::empty())];
        poll(&mut errors, Some(&Timespec::default())).is_ok_and(|count| count > 0)
    };
    while STDOUT_ERROR.get().is_none() && !is_closed() {
        sleep(Duration::from_millis(500)).await;
    }
}

/// Appends text to a file on a blocking thread, since the file may be a pipe.
pub async fn append(mut file: File, text: String) -> io::Result<()> {
    tokio::task::spawn_blocking(move || file.write_all(text.as_bytes())).await?
}
