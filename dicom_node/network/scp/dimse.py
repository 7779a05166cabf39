"""The DIMSE provider: images are stored as they arrive, and other messages go to pynetdicom.

pynetdicom would gather a message of any size in memory. This stands in for its DIMSE provider.
"""

import queue
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.pdu_primitives import P_DATA

from dicom_node.network.scp import c_store_codec
from dicom_node.network.scp.c_store_codec import IS_COMMAND, IS_LAST, StoreRequest
from dicom_node.network.scp.incoming import IncomingInstance, InstanceMetadata, StoreResponse
from dicom_node.series import limits

MAX_COMMAND_BYTES = 2**16
MAX_MESSAGE_BYTES = 4 * 2**20  # of what is no image, such as a commitment report
MAX_UNANSWERED = 8  # a peer may have only one, as the node negotiates no more
_INVALID_PDU = "Evt19"  # the state machine then aborts the association


class DimseProvider(DIMSEServiceProvider):
    def __init__(
        self,
        association: Association,
        open_instance: Callable[[InstanceMetadata], IncomingInstance],
        store: Callable[[IncomingInstance], StoreResponse],
        log: Callable[[str], None],
    ) -> None:
        super().__init__(association)
        self._open_instance, self._store, self._log = open_instance, store, log
        self._command, self._other_bytes, self._is_aborted = bytearray(), 0, False
        self._storing: tuple[StoreRequest, IncomingInstance] | None = None
        self._fragments = self._forwarded = self._answered = 0
        association.bind(evt.EVT_CONN_CLOSE, lambda _: self.discard_incomplete())

    @property
    def is_receiving_instance(self) -> bool:
        return self._storing is not None

    @property
    def has_open_request(self) -> bool:
        return bool(self._storing or self._command) or self._forwarded > self._answered

    def receive_primitive(self, primitive: P_DATA) -> None:
        self.take(primitive.presentation_data_value_list)

    def send_msg(self, primitive: Any, context_id: int) -> None:
        super().send_msg(primitive, context_id)
        self._answered += 1

    def get_msg(self, block: bool = False) -> Any:
        """An archive that keeps sending images has not timed out, though it sends no response."""
        while True:
            before = self._fragments
            try:
                return self.msg_queue.get(block, self.dimse_timeout)
            except queue.Empty:
                if not block or self._fragments == before:
                    return None, None

    def take(self, fragments: Iterable[tuple[int, bytes | memoryview]]) -> None:
        if self._is_aborted:
            return
        try:
            for context_id, fragment in fragments:
                self._fragments += 1
                if fragment[0] & IS_COMMAND:
                    self._take_command(context_id, fragment)
                else:
                    self._take_data(context_id, fragment)
        except Exception as error:  # a garbled command makes pynetdicom raise almost anything
            self._is_aborted = True
            self.discard_incomplete()
            cause = f"its message is not understood ({type(error).__name__})"
            cause = str(error) if isinstance(error, OverflowError) else cause
            self._log(f"aborted {self._titles[0]} at {self.assoc.remote['address']}: {cause}")
            self.dul.event_queue.put(_INVALID_PDU)

    def discard_incomplete(self) -> None:
        storing, self._storing = self._storing, None
        if storing:
            storing[1].discard()

    def _take_command(self, context_id: int, fragment: bytes | memoryview) -> None:
        if self._storing or self.message:
            raise ValueError("a command came where data were due")
        self._command += fragment[1:]
        if len(self._command) > MAX_COMMAND_BYTES:
            raise OverflowError(f"its command goes on past {MAX_COMMAND_BYTES} bytes")
        if not fragment[0] & IS_LAST:
            return
        command, self._command = bytes(self._command), bytearray()
        if request := c_store_codec.store_request(context_id, command):
            uids = (request.class_uid, request.instance_uid, self._syntaxes[context_id])
            self._storing = request, self._open_instance(InstanceMetadata(*self._titles, *uids))
            if not request.has_data_set:
                self._finish(*self._storing)
            return
        self._forwarded, self._other_bytes = self._forwarded + 1, 0
        if self.assoc.is_acceptor and self._forwarded - self._answered > MAX_UNANSWERED:
            raise OverflowError("it sends requests without waiting for the answers")
        self._forward(context_id, bytes([IS_COMMAND | IS_LAST]) + command)

    def _take_data(self, context_id: int, fragment: bytes | memoryview) -> None:
        if self._storing:
            request, instance = self._storing
            instance.write(fragment[1:])
            # An image somewhat past the limit is read to its end, so that it alone is refused.
            if instance.size > 2 * limits.MAX_IMAGE_BYTES:
                raise OverflowError(f"its object goes on past {limits.MAX_IMAGE_BYTES >> 19} MiB")
            if fragment[0] & IS_LAST:
                self._finish(request, instance)
            return
        if self.message is None:
            raise ValueError("data came where a command was due")
        self._other_bytes += len(fragment)
        if self._other_bytes > MAX_MESSAGE_BYTES:
            raise OverflowError(f"its message goes on past {MAX_MESSAGE_BYTES >> 20} MiB")
        self._forward(context_id, bytes(fragment))

    def _finish(self, request: StoreRequest, instance: IncomingInstance) -> None:
        response, self._storing = self._store(instance), None
        assert self.dul.socket
        self.dul.socket.send(c_store_codec.store_response(request, response, self.maximum_pdu_size))

    def _forward(self, context_id: int, fragment: bytes) -> None:
        primitive = P_DATA()
        primitive.presentation_data_value_list.append((context_id, fragment))
        super().receive_primitive(primitive)

    @cached_property
    def _syntaxes(self) -> dict[int | None, str]:
        return {c.context_id: c.transfer_syntax[0] for c in self.assoc.accepted_contexts}

    @cached_property
    def _titles(self) -> tuple[str, str]:
        """The remote AE title and the local one, whichever side requested the association."""
        request = self.assoc.requestor.primitive
        assert request is not None
        calling, called = request.calling_ae_title, request.called_ae_title
        return (calling, called) if self.assoc.is_acceptor else (called, calling)
