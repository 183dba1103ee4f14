// Runs the explorer with no kernel, on answers that were worked out when the file was written.
import explorer from "./explore.js";

function start(el, traits, answers) {
  const listeners = {};
  const emit = (event, message) => [...(listeners[event] ?? [])].forEach((listener) => listener(message));
  const known = new Map(answers.map(([name, args, answer]) => [JSON.stringify([name, args]), answer]));
  const model = {
    get: (trait) => traits[trait],
    set(trait, value) {
      if (traits[trait] === value) return;
      traits[trait] = value;
      emit(`change:${trait}`);
    },
    save_changes() {},
    on: (event, listener) => (listeners[event] ??= new Set()).add(listener),
    off: (event, listener) => listeners[event].delete(listener),
    send({ ask, id, arguments: args }) {
      const answer = known.get(JSON.stringify([ask, args])) ?? { error: "This needs a running notebook." };
      emit("msg:custom", { reply: id, ...answer });
    },
  };
  const dark = matchMedia("(prefers-color-scheme: dark)");
  dark.onchange = () => document.body.classList.toggle("dark", dark.matches);
  dark.onchange();
  explorer.render({ model, el });
}

start(document.body, ...JSON.parse(document.getElementById("report").textContent));
