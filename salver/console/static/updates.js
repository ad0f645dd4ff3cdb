// The server's overview, as it changes. A WebSocket is none of the six connections that all of a browser's tabs share.

const RETRY_MILLISECONDS = 1000;

export function followOverview(onOverview, onLoss) {
  const socket = new WebSocket(`ws://${location.host}/api/updates`);
  socket.onmessage = ({ data }) => onOverview(JSON.parse(data));
  socket.onclose = async () => {
    onLoss();
    // A browser delays each WebSocket after one that failed, so a plain request finds out when to try.
    do await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
    while (!(await fetch("/", { method: "HEAD" }).catch(() => null)));
    followOverview(onOverview, onLoss);
  };
}
