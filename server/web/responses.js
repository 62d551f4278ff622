// One response over the WebSocket. Each has a socket of its own, so none is ever stale, and closing it cancels.

export class Failure extends Error {
  /**
   * @param {number | "unconnected" | "lost"} status
   * @param {{message?: string, code?: string}} error
   */
  constructor(status, { message, code } = {}) {
    super(message);
    this.status = status;
    this.code = code;
  }
}

/**
 * A page cannot set a WebSocket's headers, so the key goes as a subprotocol.
 * @param {string} key
 */
function connect(key) {
  const address = new URL("v1/responses", location.href);
  address.protocol = address.protocol.replace("http", "ws");
  const hex = Array.from(new TextEncoder().encode(key), (byte) => byte.toString(16).padStart(2, "0")).join("");
  return new WebSocket(address, key ? ["moraine", `key.${hex}`] : []);
}

/**
 * Gives the ended response, or throws a `Failure` or the signal's reason.
 * @param {object} request
 * @param {{key: string, signal: AbortSignal, on_event: (event: any, time_ms: number) => void}} options
 * @returns {Promise<any>}
 */
export async function respond(request, { key, signal, on_event }) {
  signal.throwIfAborted();
  const socket = connect(key);
  try {
    return await new Promise((resolve, reject) => {
      signal.addEventListener("abort", () => reject(signal.reason));
      socket.onclose = () => reject(new Failure("unconnected"));
      socket.onopen = () => {
        socket.onclose = ({ code, reason }) => reject(new Failure(code === 1009 ? 413 : "lost", { message: reason }));
        socket.send(JSON.stringify({ type: "response.create", ...request }));
      };
      socket.onmessage = ({ data, timeStamp }) => {
        const event = JSON.parse(data);
        if (event.type === "error") reject(new Failure(event.status, event.error));
        else if (event.type === "response.failed") reject(new Failure(500, event.response.error));
        else if (["response.completed", "response.incomplete"].includes(event.type)) resolve(event.response);
        else on_event(event, timeStamp);
      };
    });
  } finally {
    socket.close();
  }
}
