// Node loads this before each program of a gate. It has Jest and Vitest write their results to a file too.
// It becomes part of a shell line, so it has no single quote, and each statement ends with a semicolon.
const fs = require("fs"), args = process.argv, program = /\/(jest|vitest)(\.[cm]?js)?$/.exec(args[1] || "");
const says = (pattern) => args.slice(2).some((it) => pattern.test(it));
if (program && !process.env.TREEGATE_RUNNER && !says(/^(--(json|output-?file|reporter(=|$)|list|show|clear|init|help|version|collect-?tests)|-[hv]$|bench$|list$)/i)) {
  // A runner that a test starts is left alone.
  process.env.TREEGATE_RUNNER = program[1];
  const file = __filename.replace(/\.cjs$/, `.results-${process.pid}.json`);
  const end = args.includes("--") ? args.indexOf("--") : args.length;
  const hasReporters = (it) => /^vite(st)?\.config\..?[jt]s$/.test(it) && fs.readFileSync(it, "utf8").includes("reporters");
  if (program[1] === "jest") args.splice(2, 0, "--json", `--outputFile=${file}`);
  // These options would take the place of the reporters that the project has chosen.
  else if (!fs.readdirSync(".").some(hasReporters)) args.splice(end, 0, "--reporter=default", "--reporter=json", `--outputFile.json=${file}`);
}
