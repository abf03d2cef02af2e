//! Gives freed memory back to the system. By itself, glibc keeps nearly all that a burst of rollouts took.

use std::time::Duration;

const INTERVAL: Duration = Duration::from_secs(5);

/// Only once most of the load has gone, since going through a busy heap would delay verdicts.
pub async fn keep_returning(load: impl Fn() -> usize) {
    map_large_blocks();
    let mut peak = 0;
    loop {
        tokio::time::sleep(INTERVAL).await;
        peak = load().max(peak);
        if load() <= peak / 4 {
            peak = load();
            trim();
        }
    }
}

/// Long replies then go back as soon as they are read, and leave no holes in the heap.
#[allow(unsafe_code, reason = "the standard library has no such call")]
fn map_large_blocks() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes no pointer, and only says where later blocks come from.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 10);
    }
}

#[allow(unsafe_code, reason = "the standard library has no such call")]
fn trim() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes no pointer, touches only free memory, and may be called from any thread.
    unsafe {
        libc::malloc_trim(0);
    }
}
