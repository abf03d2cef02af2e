// The buttons that change something, and the dialog in which each change is confirmed.

const byId = (id) => document.getElementById(id);
const SETTLED = ["approved", "waived", "gone"];

const ORDERS = {
  approve: "Let the current batch through, whatever the catalog says?",
  reject: "Fail the current batch, and with it the rollout?",
  pause: "Pause the rollout? Its deadlines are paused with it.",
  resume: "End the pause?",
  promote: "Promote the canaries, and replace the old instances?",
  abort: "Fail the rollout?",
  rollback: "Go back to the last different version that succeeded? The rollback is gated too.",
  freeze: "Refuse new versions and restarts until someone lifts the freeze?",
};

// The orders that make sense in the rollout's state. Only a target's latest rollout can be rolled back.
export function ordersFor(rollout, isLatest) {
  if (rollout.outcome) return isLatest ? ["rollback", "freeze"] : [];
  const awaitsVerdict = rollout.instances.some((instance) => !SETTLED.includes(instance.state));
  const promotes = rollout.groups.some((group) => group.remedy === "promote");
  return [
    ...(awaitsVerdict ? ["approve", "reject"] : []),
    ...(promotes ? ["promote"] : []),
    rollout.paused ? "resume" : "pause",
    "abort",
    ...(rollout.can_go_back && !rollout.purpose ? ["rollback"] : []),
    "freeze",
  ];
}

function request(verb, rollout) {
  const body = { reason: byId("order-reason").value, actor: byId("order-actor").value };
  if (verb !== "freeze") {
    const revert = byId("order-revert").checked ? { revert: true } : {};
    return [`v1/rollouts/${encodeURIComponent(rollout.id)}/${verb}`, { ...body, ...revert }];
  }
  const [platform, region, namespace] = rollout.key;
  const place = platform === "nomad" ? { region, namespace } : {};
  return ["v1/freeze", { ...body, ...place, target: rollout.arguments[0] }];
}

// Opens the dialog for an order. `send` posts a body to a path, and throws the API's message if it is refused.
export function confirmOrder(verb, rollout, send) {
  byId("order-title").textContent = `${verb} ${rollout.target}, version ${rollout.version}`;
  byId("order-question").textContent = ORDERS[verb];
  byId("order-revert-line").hidden = verb !== "abort" || !rollout.can_go_back;
  byId("order-revert").checked = false;
  byId("order-reason").value = "";
  byId("order-refusal").textContent = "";
  byId("order-form").onsubmit = async (event) => {
    event.preventDefault();
    byId("order-confirm").disabled = true;
    try {
      byId("done").textContent = (await send(...request(verb, rollout))).message;
      byId("order").close();
    } catch (error) {
      byId("order-refusal").textContent = error.message;
    }
    byId("order-confirm").disabled = false;
  };
  byId("order").showModal();
}

byId("order-cancel").addEventListener("click", () => byId("order").close());
