// Puts the page together, and shows what its address names: `#chat/ID`, `#monitor`, or a new chat.
import { Chat } from "./chat.js";
import { Conversations } from "./conversations.js";
import { by_id, set_text } from "./dom.js";
import { ModelPicker } from "./model_picker.js";
import { Monitor } from "./monitor.js";
import { warn } from "./notices.js";
import { Server } from "./server.js";
import { Settings } from "./settings.js";
import { Sidebar } from "./sidebar.js";

const state_names = {
  ready: "Ready",
  loading: "Loading",
  unloaded: "Unloaded",
  failed: "Failed",
  offline: "Reconnecting",
  locked: "Needs a key",
  unknown: "",
};

const settings = new Settings();
const server = new Server(settings);
const conversations = new Conversations();
const chat = new Chat(conversations, server, settings);
const sidebar = new Sidebar(conversations);
const monitor = new Monitor(server);
new ModelPicker(server);

const shows_monitor = () => location.hash === "#monitor";

function show_place() {
  const { id, title, turns } = chat.current;
  if (!shows_monitor()) history.replaceState(null, "", turns.length > 0 ? `#chat/${id}` : location.pathname);
  document.title = shows_monitor() ? "Monitor · Moraine" : turns.length > 0 ? `${title} · Moraine` : "Moraine";
  sidebar.mark_current();
}

function navigate() {
  by_id("chat").hidden = shows_monitor();
  by_id("title-bar").classList.toggle("away", shows_monitor());
  by_id("monitor").hidden = !shows_monitor();
  server.watch(shows_monitor());
  if (shows_monitor()) {
    monitor.open();
    show_place();
  } else {
    chat.open(location.hash.replace("#chat/", ""));
  }
}

/** @type {string | null} So that the user is asked once for each key that is refused. */
let refused_key = null;

server.addEventListener("report", () => {
  const { state } = server.report;
  by_id("state").dataset.state = state;
  set_text(by_id("state"), state_names[state]);
  if (state === "locked" && refused_key !== settings.values.api_key) {
    refused_key = settings.values.api_key;
    settings.open(true);
  }
});

document.addEventListener("keydown", (event) => {
  const is_covered = document.querySelector("dialog[open], :popover-open") || shows_monitor();
  const is_taken = event.defaultPrevented || event.isComposing || event.target === by_id("search");
  if (event.key === "Escape" && !is_taken && !is_covered) chat.current.running?.stop();
});
by_id("open-settings").addEventListener("click", () => settings.open(server.report.state === "locked"));
by_id("dismiss").addEventListener("click", () => warn(""));
by_id("skip").addEventListener("click", () => by_id(shows_monitor() ? "monitor" : "message").focus());
chat.addEventListener("change", show_place);
window.addEventListener("hashchange", navigate);
navigate();
