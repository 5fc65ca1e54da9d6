"""Uvicorn's httptools protocol, extended to serve requests that offer a protocol upgrade."""

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class UpgradeIgnoringProtocol(HttpToolsProtocol):
    """Ignores the `Upgrade` header, as RFC 9110 section 7.8 permits.

    Java's HttpClient and `curl --http2` send `Upgrade: h2c`, after which httptools skips the body
    (uvicorn#2722). Such a request is parsed again without the header. Others are parsed once.
    """

    def _should_upgrade(self) -> bool:
        # True prevents the base class from dispatching the request during the first parse.
        return self.parser.get_method() != b"CONNECT"

    def data_received(self, data: bytes | memoryview) -> None:
        self._unset_keepalive_if_required()
        while data and self.parser is not None:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserError:
                self.send_400_response("Invalid HTTP request received.")
                return
            except httptools.HttpParserUpgrade as upgrade:
                if not self._should_upgrade():  # CONNECT: the connection closes after the response.
                    self.parser = None  # type: ignore[assignment]
                    return
                data = self._serialize_head_without_upgrade() + data[upgrade.args[0] :]
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # As Uvicorn.

    def _serialize_head_without_upgrade(self) -> bytes:
        version = self.parser.get_http_version().encode()
        request_line = b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, version)
        header_lines = (b"%b: %b" % header for header in self.headers if header[0] != b"upgrade")
        return b"\r\n".join([request_line, *header_lines, b"", b""])
