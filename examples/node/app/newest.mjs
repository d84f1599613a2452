// Prints the newest of the versions on standard input that is in a range.
import { json } from "node:stream/consumers";
import semver from "semver";

console.log(semver.maxSatisfying(await json(process.stdin), process.argv[2]));
