/// glibc's own allocator keeps nearly all the memory that a burst of rollouts took, and is slower.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // By default mimalloc keeps freed pages for a while, which adds a tenth to a busy supervisor's memory.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    sluicegate::main()
}
