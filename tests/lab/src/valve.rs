//! A TCP relay that can drop its connections and refuse new ones.

use std::{
    io,
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use anyhow::Result;

/// The open connections, or `None` while the valve is cut.
type Flow = Mutex<Option<Vec<TcpStream>>>;

/// A relay that can be cut. It then refuses connections and does not stall them, since a stalled agent would stall
/// Nomad's own health tracker too.
pub struct Valve {
    pub address: SocketAddr,
    flow: Arc<Flow>,
}

impl Valve {
    pub fn open(listen: SocketAddr, target: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind(listen)?;
        let valve = Self { address: listener.local_addr()?, flow: Arc::new(Mutex::new(Some(Vec::new()))) };
        let flow = Arc::downgrade(&valve.flow);
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Some(flow) = flow.upgrade() else { return };
                // A target that is down hangs up on the caller, as a cut does.
                let _ = connect(near, target, &flow);
            }
        });
        Ok(valve)
    }

    pub fn cut(&self) {
        for socket in self.flow.lock().unwrap().take().into_iter().flatten() {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    pub fn heal(&self) {
        self.flow.lock().unwrap().get_or_insert_default();
    }
}

impl Drop for Valve {
    fn drop(&mut self) {
        self.cut();
        // Wakes the accepting thread, which finds the valve gone and frees the port.
        self.flow = Arc::default();
        let _ = TcpStream::connect(self.address);
    }
}

fn connect(near: TcpStream, target: SocketAddr, flow: &Flow) -> io::Result<()> {
    let mut flow = flow.lock().unwrap();
    let Some(open) = flow.as_mut() else { return Ok(()) };
    let far = TcpStream::connect(target)?;
    for (source, sink) in [(&near, &far), (&far, &near)] {
        source.set_nodelay(true)?;
        open.push(source.try_clone()?);
        let (mut source, mut sink) = (source.try_clone()?, sink.try_clone()?);
        thread::spawn(move || {
            let _ = io::copy(&mut source, &mut sink);
            let _ = sink.shutdown(Shutdown::Both);
        });
    }
    Ok(())
}
