"""A tunnel on loopback: forwards to a port as an HTTP proxy in front of it would."""

import argparse
import asyncio
import contextlib
import re
import ssl

parser = argparse.ArgumentParser()
parser.add_argument("port", type=int)
parser.add_argument("--host", help="the name that requests arrive under")
parser.add_argument("--no-websockets", action="store_true")
parser.add_argument("--tls", metavar="CA_FILE", help="speak HTTPS, and write the authority here")
given = parser.parse_args()


def rewritten(chunk):
    if re.match(rb"(GET|POST|DELETE) /", chunk):
        if given.host:
            chunk = re.sub(rb"(?im)^host: [^\r]*", b"Host: " + given.host.encode(), chunk)
        if given.no_websockets:
            chunk = re.sub(rb"(?im)^upgrade: .*\n", b"", chunk)
    return chunk


async def copy(reader, writer, change):
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while chunk := await reader.read(1 << 16):
            writer.write(change(chunk))
            await writer.drain()


async def forward(reader, writer):
    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", given.port)
    await asyncio.gather(copy(reader, far_writer, rewritten), copy(far_reader, writer, bytes))


def certify(ca_file):
    import trustme

    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.cert_pem.write_to_path(ca_file)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context


async def main():
    tls = certify(given.tls) if given.tls else None
    server = await asyncio.start_server(forward, "127.0.0.1", 0, ssl=tls)
    url = f"{'https' if tls else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    print(f"forwarding http://127.0.0.1:{given.port} as {url}", flush=True)
    await server.serve_forever()


asyncio.run(main())
