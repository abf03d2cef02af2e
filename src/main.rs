/// glibc's own allocator keeps nearly all the memory that a burst of rollouts took, and is slower.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    sluicegate::main()
}
