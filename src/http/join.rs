//! Two watches as one.

use std::future::ready;

use futures::{Stream, StreamExt, future::Either, stream};

/// Yields `join` of the latest values whenever either stream yields, once both have a value. After an error it yields
/// errors until the stream that failed recovers.
pub fn join_latest<A, B, E: Clone, T>(
    left: impl Stream<Item = Result<A, E>>,
    right: impl Stream<Item = Result<B, E>>,
    join: impl Fn(&A, &B) -> T,
) -> impl Stream<Item = Result<T, E>> {
    let mut latest = (None, None);
    stream::select(left.map(Either::Left), right.map(Either::Right)).filter_map(move |news| {
        match news {
            Either::Left(left) => latest.0 = Some(left),
            Either::Right(right) => latest.1 = Some(right),
        }
        ready(match &latest {
            (Some(Ok(left)), Some(Ok(right))) => Some(Ok(join(left, right))),
            (Some(Err(error)), _) | (_, Some(Err(error))) => Some(Err(E::clone(error))),
            _ => None,
        })
    })
}
