//! Gives freed memory back to the system. By itself, glibc keeps nearly all that a burst of rollouts took.

use std::time::Duration;

const INTERVAL: Duration = Duration::from_secs(15);

pub async fn keep_returning() {
    loop {
        tokio::time::sleep(INTERVAL).await;
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        #[allow(unsafe_code, reason = "the standard library has no such call")]
        // SAFETY: it takes no pointer, touches only free memory, and may be called from any thread.
        unsafe {
            libc::malloc_trim(0);
        }
    }
}
