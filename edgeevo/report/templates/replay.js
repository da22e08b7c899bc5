// The episode player. The charts are already in the page: this moves their cursor, and draws the
// scene. The markup and the data call an episode a "take". That name is fixed, because a new report
// can keep the replay section of an old one.

function startPlayer(player) {
  const data = JSON.parse(player.dataset.json);
  const [scene, button, scrubber, clock, speed] = ["scene", "play", "scrubber", "clock", "speed"].map(
    (id) => document.getElementById(id),
  );
  const panels = [...player.querySelectorAll(".take")];
  let episode = 0;
  let position = 0; // in steps, with a fraction while it plays
  let animation = null;

  const lastStep = () => data.takes[episode].length - 1;

  // Real time, unless that would be over at once or take minutes with nothing to watch.
  function stepsPerSecond() {
    const seconds = lastStep() * data.dt;
    const realTime = data.dt && (scene || (seconds >= 2 && seconds <= 30));
    return speed.value * (realTime ? 1 / data.dt : Math.max(2, lastStep() / 8));
  }

  function seek(to) {
    position = Math.min(Math.max(to, 0), lastStep());
    const step = Math.floor(position);
    const frames = data.takes[episode];
    scrubber.max = lastStep();
    scrubber.value = step;
    const decimals = Math.max(0, Math.ceil(-Math.log10(data.dt || 1)));
    clock.textContent = data.dt ? `${(step * data.dt).toFixed(decimals)} s` : `step ${step}`;
    for (const cursor of panels[episode].querySelectorAll(".cursor")) {
      for (const end of ["x1", "x2"]) cursor.setAttribute(end, `${(100 * step) / lastStep()}%`);
    }
    for (const reading of panels[episode].querySelectorAll("[data-column]")) {
      reading.textContent = frames[step][reading.dataset.column];
    }
    if (!scene) return;
    const { column, low, high } = data.action;
    const action = frames[step][column];
    const effort = (2 * (action - low)) / (high - low) - 1;
    const now = { observation: frames[step], action, effort, frames, step, dt: data.dt };
    scene.replaceChildren(...scenes[data.scene](now, data.parameters).flat());
  }

  function pause() {
    cancelAnimationFrame(animation);
    animation = null;
    button.textContent = "Play";
  }

  function play() {
    if (position >= lastStep()) position = 0;
    let before = null;
    const advance = (now) => {
      seek(position + (stepsPerSecond() * (now - (before ?? now))) / 1000);
      before = now;
      if (position < lastStep()) animation = requestAnimationFrame(advance);
      else pause();
    };
    animation = requestAnimationFrame(advance);
    button.textContent = "Pause";
  }

  function scrubTo(step) {
    pause();
    seek(step);
  }

  button.addEventListener("click", () => (animation === null ? play() : pause()));
  scrubber.addEventListener("input", () => scrubTo(scrubber.valueAsNumber));
  for (const plot of player.querySelectorAll(".plot")) {
    // A finger that lands on a plot may be about to scroll, so only a tap or a sideways drag seeks.
    let start = null;
    let dragging = false;
    const follow = (event) => {
      const { left, width } = plot.getBoundingClientRect();
      scrubTo(Math.round((lastStep() * (event.clientX - left)) / width));
    };
    plot.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      [start, dragging] = [event, event.pointerType === "mouse"];
      plot.setPointerCapture(event.pointerId);
      if (dragging) follow(event);
    });
    plot.addEventListener("pointermove", (event) => {
      if (!start) return;
      const [across, down] = [event.clientX - start.clientX, event.clientY - start.clientY];
      dragging ||= Math.abs(across) > 16 && Math.abs(across) > 2 * Math.abs(down);
      if (dragging) follow(event);
    });
    plot.addEventListener("lostpointercapture", () => (start = null));
    plot.addEventListener("click", follow);
  }
  player.querySelectorAll("[name=take]").forEach((choice, index) =>
    choice.addEventListener("change", () => {
      episode = index;
      panels.forEach((panel, other) => (panel.hidden = other !== episode));
      seek(position);
    }),
  );
  seek(0);
}

document.querySelectorAll("#player").forEach(startPlayer);
