//! The service that lab jobs run.
//!
//! - `sample-service` answers HTTP on `$PORT` of `$POD_IP` or else 127.0.0.1, with the status `$STATUS` (200 if unset).
//!   `/status/N` changes that status and `/exit/N` ends the process. `/slow/N` takes N milliseconds. The header
//!   `Allocation` says who answers. `/missing` is a 404. `/work` fails every `$FAILS_EVERY`th time, and
//!   `/metrics` counts that. It answers 503 while the file `$FAILS_WITH_FILE` exists, which no restart cures.
//! - `sample-service idle` runs without listening.
//! - `sample-service exit N [LINE…]` prints the lines to stderr and exits with N.

use std::{
    env,
    error::Error,
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    path::Path,
    process,
    sync::atomic::{AtomicU16, AtomicU64, Ordering},
    thread,
    time::Duration,
};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match &arguments[..] {
        [] => serve(),
        [verb] if verb == "idle" => loop {
            thread::park();
        },
        [verb, code, lines @ ..] if verb == "exit" => {
            lines.iter().for_each(|line| eprintln!("{line}"));
            process::exit(code.parse()?)
        }
        _ => Err("usage: sample-service [idle | exit CODE [LINE...]]".into()),
    }
}

fn serve() -> Result<(), Box<dyn Error>> {
    static STATUS: AtomicU16 = AtomicU16::new(0);
    STATUS.store(env::var("STATUS").map_or(Ok(200), |text| text.parse())?, Ordering::SeqCst);
    let address = env::var("POD_IP").unwrap_or("127.0.0.1".into());
    let listener = TcpListener::bind((address, env::var("PORT")?.parse()?))?;
    for client in listener.incoming().flatten() {
        // TCP checks connect and hang up, which is not worth a log line.
        thread::spawn(move || drop(answer(&client, &STATUS)));
    }
    Ok(())
}

fn answer(mut client: &TcpStream, status: &AtomicU16) -> Result<(), Box<dyn Error>> {
    client.set_read_timeout(Some(Duration::from_secs(1)))?;
    let lines = BufReader::new(client).lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let path = head.first().and_then(|line| line.split(' ').nth(1)).ok_or("no request")?;
    if let Some(new) = path.strip_prefix("/status/") {
        status.store(new.parse()?, Ordering::SeqCst);
    }
    if let Some(time) = path.strip_prefix("/slow/") {
        thread::sleep(Duration::from_millis(time.parse()?));
    }
    static WORKED: AtomicU64 = AtomicU64::new(0);
    let every: u64 = env::var("FAILS_EVERY").map_or(Ok(u64::MAX), |text| text.parse())?;
    let status = match path {
        "/missing" => 404,
        "/work" if (WORKED.fetch_add(1, Ordering::SeqCst) + 1).is_multiple_of(every) => 500,
        _ if env::var_os("FAILS_WITH_FILE").is_some_and(|file| Path::new(&file).exists()) => 503,
        _ => status.load(Ordering::SeqCst),
    };
    let body = match (path, WORKED.load(Ordering::SeqCst)) {
        // As with most libraries, a series appears with its first request.
        ("/metrics", all) if all < every => format!("requests_total{{code=\"200\"}} {all}\n"),
        ("/metrics", all) => {
            format!(
                "requests_total{{code=\"200\"}} {}\nrequests_total{{code=\"500\"}} {}\n",
                all - all / every,
                all / every
            )
        }
        _ => format!("version {}\n", env::var("VERSION").unwrap_or_default()),
    };
    let (length, id) = (body.len(), env::var("NOMAD_ALLOC_ID").or(env::var("POD_IP")).unwrap_or_default());
    write!(
        client,
        "HTTP/1.1 {status} Sample\r\nAllocation: {id}\r\nContent-Type: text/plain\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}"
    )?;
    if let Some(code) = path.strip_prefix("/exit/") {
        process::exit(code.parse()?);
    }
    Ok(())
}
