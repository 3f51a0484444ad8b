//! The listening sockets of this network namespace, from the kernel's `sock_diag`.

use std::net::SocketAddr;
use std::os::fd::AsRawFd;

use netlink_packet_core::{
    NLM_F_DUMP, NLM_F_REQUEST, NetlinkHeader, NetlinkMessage, NetlinkPayload,
};
use netlink_packet_sock_diag::inet::{self, ExtensionFlags, InetRequest, SocketId};
use netlink_packet_sock_diag::unix::nlas::UnixDiagName;
use netlink_packet_sock_diag::unix::{self, ShowFlags, UnixRequest};
use netlink_packet_sock_diag::{AF_INET, AF_INET6, IPPROTO_TCP, SockDiagMessage};
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType};

/// The most that the kernel puts in one datagram.
const DATAGRAM_BYTES: usize = 32 << 10;
/// Enough for about 15,000 sockets of each family.
const MAX_DATAGRAMS: usize = 64;

pub struct Listener {
    pub inode: u32,
    pub address: String,
    /// Connections that wait to be accepted.
    pub length: u32,
    pub limit: u32,
}

/// Leaves out each family that the kernel will not list in full.
pub fn all() -> impl Iterator<Item = Listener> {
    let tcp = |family, socket_id| {
        SockDiagMessage::InetRequest(InetRequest {
            family,
            protocol: IPPROTO_TCP,
            extensions: ExtensionFlags::empty(),
            states: inet::StateFlags::LISTEN,
            socket_id,
        })
    };
    let unix = SockDiagMessage::UnixRequest(UnixRequest {
        state_flags: unix::StateFlags::LISTEN,
        inode: 0,
        show_flags: ShowFlags::NAME | ShowFlags::RQLEN,
        cookie: [0xff; 8],
    });
    let requests = [tcp(AF_INET, SocketId::new_v4()), tcp(AF_INET6, SocketId::new_v6()), unix];
    requests.into_iter().filter_map(ask).flatten()
}

fn ask(request: SockDiagMessage) -> Option<Vec<Listener>> {
    let (flags, protocol) = (SockFlag::SOCK_CLOEXEC, SockProtocol::NetlinkSockDiag);
    let kernel = socket::socket(AddressFamily::Netlink, SockType::Raw, flags, protocol).ok()?;
    let mut header = NetlinkHeader::default();
    header.flags = NLM_F_REQUEST | NLM_F_DUMP;
    let mut request = NetlinkMessage::new(header, request.into());
    request.finalize();
    let mut buffer = vec![0; DATAGRAM_BYTES];
    request.serialize(&mut buffer);
    socket::send(kernel.as_raw_fd(), &buffer[..request.buffer_len()], MsgFlags::empty()).ok()?;

    let mut found = Vec::new();
    for _ in 0..MAX_DATAGRAMS {
        // The kernel has each datagram ready by the time that the call before returns.
        let size = socket::recv(kernel.as_raw_fd(), &mut buffer, MsgFlags::MSG_DONTWAIT).ok()?;
        let mut rest = &buffer[..size];
        while let Some(&length) = rest.first_chunk() {
            match NetlinkMessage::deserialize(rest).map(|message| message.payload) {
                Ok(NetlinkPayload::InnerMessage(answer)) => found.extend(listener(answer)),
                Ok(NetlinkPayload::Done(_)) => return Some(found),
                Ok(_) => return None,
                // One stranger's odd socket must not hide the others.
                Err(_) => {}
            }
            let length = (u32::from_ne_bytes(length) as usize).max(1).next_multiple_of(4);
            rest = rest.get(length..).unwrap_or_default();
        }
    }
    None
}

fn listener(answer: SockDiagMessage) -> Option<Listener> {
    match answer {
        SockDiagMessage::InetResponse(tcp) => {
            let (header, id) = (&tcp.header, &tcp.header.socket_id);
            Some(Listener {
                inode: header.inode,
                address: SocketAddr::new(id.source_address, id.source_port).to_string(),
                length: header.recv_queue,
                limit: header.send_queue,
            })
        }
        SockDiagMessage::UnixResponse(unix) => Some(Listener {
            inode: unix.header.inode,
            address: match unix.name()? {
                UnixDiagName::Pathname(path) => format!("unix:{}", path.display()),
                UnixDiagName::Abstract(name) => {
                    format!("unix:@{}", String::from_utf8_lossy(name).replace('\0', "@"))
                }
            },
            length: unix.number_of_pending_connection()?,
            limit: unix.max_number_of_pending_connection()?,
        }),
        _ => None,
    }
}
